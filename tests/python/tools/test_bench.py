"""The benchmark's runner, on its smallest program."""

import json
import sys
from xml.etree import ElementTree

import numpy as np
import pytest
from conftest import runs_once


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


HLO = """
%body (p: f32[4]) -> f32[4] {
  %a = f32[4]{0} collective-permute(%p), source_target_pairs={{0,1}}
  ROOT %b = (f32[4]{0}, /*index=1*/pred[8]{0}) all-reduce(%a, %q), replica_groups={{0,1},{2,3}}, to_apply=%add
}

ENTRY %main (x: f32[4]) -> f32[4] {
  %w = f32[4]{0} while(%x), body=%body, backend_config={"known_trip_count":{"n":"10"}}
  %g = c64[2,4]{1,0} all-gather(%w), replica_groups=[1,4]<=[4], dimensions={0}
  %s = bf16[3]{0} reduce-scatter(%y), replica_groups=mesh['x'=2,'y'=2] {'y'}, dimensions={0}
}
"""


def test_the_bytes_of_xla_are_counted():
    from bench.hlo_traffic import bytes_moved

    assert bytes_moved(HLO, 4) == 10 * (16 + 24) + 64 * 3 / 4 + 6


@runs_once
def test_the_sharded_report(run):
    output = run(sys.executable, "-m", "bench.sharded", "stencil", "--seconds", "0.01").stdout
    name, *figures = output.splitlines()[-1].split()
    moved_ratio, memory_ratio = float(figures[2]), float(figures[5])
    assert (name, len(figures)) == ("stencil", 9)
    assert 0 < moved_ratio <= 1.2 and 0 < memory_ratio <= 1.2


@runs_once
def test_the_arithmetic_of_the_speed_up_limit():
    from bench.cores import Call, Step, find_limit

    # 10 s of serial work, and twice a loop of 48 s whose longest thread has 4 s, with 1 s around it.
    loop = Step("loop", 49, loops=1, threads=16, tasks=24, loop_time=48, longest_thread=4)
    disturbed = Step("loop", 59, loops=1, threads=16, tasks=24, loop_time=58, longest_thread=14)
    divided = [
        Call([Step("serial", 10), loop, disturbed], 50),
        Call([Step("serial", 30), disturbed, loop], 42),
    ]
    limit = find_limit(
        [Call([Step("whole", time)], 0) for time in (95, 84)], divided, cores=16, fork_join=0.5
    )
    assert (limit.one_core, limit.all_tasks, limit.many_cores, limit.limit) == (84, 108, 21, 4)
    assert limit.with_call == 2
    assert [(loss.title, loss.runs, loss.tasks, loss.share) for loss in limit.losses] == [
        ("serial", 1, 0, 10 / 21),
        ("loop", 2, 24, 11 / 21),
    ]
    assert find_limit([Call([Step("whole", 500)], 0)], divided, cores=16, fork_join=0.5).one_core == 108


@runs_once
def test_the_speed_up_limit_of_a_file_of_workloads(run, tmp_path):
    workloads, report = tmp_path / "mine.py", tmp_path / "report.json"
    workloads.write_text("""
import jax.numpy as jnp, numpy as np
def step(x):
    return x[0], jnp.sin(x)
step.donate = 0
WORKLOADS = dict(sines=("mine", 0, lambda random: (step, (random.random(1 << 20, np.float32),))))
""")
    run(sys.executable, "-m", "bench.cores", "--workloads", workloads, "--cores", "5", "--json", report)
    result = json.loads(report.read_text())["sines"]
    assert 0 < result["limit"] <= 5
    assert max(loss["threads"] for loss in result["losses"]) == 5
