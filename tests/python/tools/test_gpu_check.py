"""The report of launches and accesses, and the check of its figures against a record."""

import json
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from conftest import runs_once
from jax import lax

pytestmark = runs_once

SQUARE = jax.ShapeDtypeStruct((1024, 1024), np.float32)


@pytest.fixture
def gpu_check(monkeypatch, root):
    monkeypatch.syspath_prepend(root)
    from bench.gpu import check

    return check


@pytest.fixture
def program(tmp_path):
    def write(function, *arguments):
        path = tmp_path / "program.mlir"
        path.write_text(jax.jit(function).lower(*arguments).as_text())
        return path

    return write


@pytest.fixture
def figures_of(gpu_check, program):
    return lambda *job: gpu_check.measure({"p": program(*job)}, ["h100"], [])[0]["p h100"]


def test_a_map_requests_each_byte_once(figures_of):
    megabytes = pytest.approx(3 * 4 * 1024**2 / 1e6, abs=1e-3)
    expected = {"launches": 1, "copies": 0, "waits": 0, "global MB": megabytes, "sectors": 1}
    assert figures_of(jnp.add, SQUARE, SQUARE) == expected


def test_a_column_takes_a_sector_for_each_element(figures_of):
    assert figures_of(lambda x: x[:, 0] + 1, SQUARE)["sectors"] > 4  # 8 when read, and 1 when written


def test_a_gather_of_scalars_is_not_taken_for_a_broadcast(figures_of):
    indices = jax.ShapeDtypeStruct((1 << 20,), np.int32)
    assert figures_of(lambda x, i: x.ravel()[i], SQUARE, indices)["global MB"] >= 32 * 2**20 / 1e6


def test_a_counted_loop_multiplies_its_launches(figures_of):
    def repeat(count):
        return figures_of(lambda x: lax.fori_loop(0, count, lambda _, y: jnp.tanh(y @ x), x), SQUARE)

    few, many = repeat(20), repeat(40)
    assert many["launches"] >= few["launches"] + 20 and many["waits"] == 0
    assert many["global MB"] == pytest.approx(2 * few["global MB"], rel=0.05)


def test_an_open_loop_makes_the_host_wait(figures_of):
    figures = figures_of(lambda x: lax.while_loop(lambda y: y.sum() > 1, lambda y: y @ x, x), SQUARE)
    assert figures["waits"] > 0


def test_only_a_gpus_schedule_has_the_report(trivet, program):
    path = program(jnp.add, SQUARE, SQUARE)
    assert "== launches" not in trivet("explain", path).stdout
    assert "== launches" in trivet("explain", "--devices=opencl", "--option=opencl_schedule=gpu", path).stdout


def test_a_regression_fails_until_it_is_recorded(gpu_check, program, tmp_path, capsys):
    record = tmp_path / "limits.json"
    record.write_text('{"other nvidia": {"registers": 7}}')

    def check(function, *options):
        path = program(function, SQUARE)
        status = gpu_check.main([str(path), "--profile=h100", f"--limits={record}", *options, "--compiler"])
        return status, capsys.readouterr().out

    def row(x):
        return x[0] + 1

    def column(x):
        return x[:, 0] + 1

    status, output = check(row)
    assert status == 1 and "program h100: there are no limits" in output
    assert check(row, "--update")[0] == 0 and check(row)[0] == 0
    status, output = check(column)
    assert status == 1 and re.search(r"program h100: sectors went from 1.0 to [4-8]", output)
    assert check(column, "--update")[0] == 0 and check(column)[0] == 0
    status, output = check(row)
    assert status == 0 and "better than recorded" in output
    assert json.loads(record.read_text())["other nvidia"] == {"registers": 7}


@pytest.mark.parametrize(
    "worse", [{"spilled_bytes": 4}, {"groups_per_unit": 1}, {"registers": 128}, {"matrix_instructions": 0}]
)
def test_worse_code_from_a_compiler_is_a_regression(gpu_check, worse):
    good = dict(
        registers=96, spilled_bytes=0, groups_per_unit=2, matrix_instructions=8, width=32, assembly=""
    )
    before, after = (
        {"p c": gpu_check.compiler_figures([gpu_check.Usage(**u)])} for u in (good, good | worse)
    )
    assert list(gpu_check.worsenings(before, after))
    assert not list(gpu_check.worsenings(after, before))


def test_conflicts_where_there_was_no_local_memory_are_a_regression(gpu_check):
    assert list(gpu_check.worsenings({"p h100": {}}, {"p h100": {"banks": 2.0}}))
    assert not list(gpu_check.worsenings({"p h100": {}}, {"p h100": {"banks": 1.0}}))


def test_a_program_that_a_profile_now_refuses_is_a_regression(gpu_check, program, tmp_path, capsys):
    def check(dtype, *options):
        with jax.enable_x64():
            path = program(jnp.square, jax.ShapeDtypeStruct((8,), dtype))
        return gpu_check.main([str(path), "--profile=arc", f"--limits={tmp_path}/a", *options, "--compiler"])

    assert check(np.float32, "--update") == 0 and check(np.float64) == 1
    assert "program arc: it now needs f64" in capsys.readouterr().out
    assert check(np.float64, "--update") == 0 and check(np.float64) == 0
