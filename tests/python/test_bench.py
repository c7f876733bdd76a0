"""The benchmark's runner, on its smallest program."""

import json
import sys
from xml.etree import ElementTree

import numpy as np
import pytest


@pytest.fixture(autouse=True)
def in_the_repository(monkeypatch, root):
    monkeypatch.chdir(root)
    monkeypatch.syspath_prepend(root)


def test_report_and_chart(run, tmp_path):
    report, chart = tmp_path / "report.json", tmp_path / "chart.svg"
    output = run(sys.executable, "-m", "bench", "tiny_call", "--json", report, "--chart", chart).stdout
    assert "1 passed, 0 failed" in output
    result = json.loads(report.read_text())["results"]["tiny_call"]
    assert result["ratios"]["run"] == result["baseline"]["run"] / result["platform"]["run"]
    assert "tiny_call" in ElementTree.parse(chart).getroot().itertext()
    assert run(sys.executable, "-m", "bench.chart", report).stdout == chart.read_text()


def test_a_platform_that_is_absent_fails(capsys):
    from bench.compare import main

    assert main(["tiny_call", "--platform", "absent"]) == 1
    assert "Unable to initialize backend 'absent'" in capsys.readouterr().out


@pytest.mark.parametrize(
    "wrong", [[np.float32([1, 2.1])], [np.float32([1, np.nan])], [np.float64([1, 2])], []]
)
def test_wrong_answers_fail(wrong):
    from bench.measure import Failure, check_answers

    check_answers([np.float32([1, 2.01])], [np.float32([1, 2])], 0.01)
    with pytest.raises(Failure):
        check_answers(wrong, [np.float32([1, 2])], 0.01)
