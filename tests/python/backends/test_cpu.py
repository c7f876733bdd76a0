"""The CPU back end's options: threads, instruction sets and code generators."""

import os
import sys
from pathlib import Path

import jax
import kernel_kinds
import numpy as np
import pytest
from numpy.testing import assert_allclose

pytestmark = pytest.mark.skipif(os.environ.get("TRIVET_DEVICES", "cpu") != "cpu", reason="for the CPU")

FLAGS = Path("/proc/cpuinfo").read_text().split()


@pytest.fixture(scope="module")
def results_with(run, tmp_path_factory):
    def run_program(**variables):
        path = tmp_path_factory.mktemp("results") / "results.npz"
        run(sys.executable, kernel_kinds.__file__, path, **variables)
        return np.load(path)

    return run_program


@pytest.fixture(scope="module")
def on_one_thread(results_with):
    return results_with(TRIVET_THREADS=1, TRIVET_CPU_COMPILER="llvm")


@pytest.fixture(scope="module")
def on_xla():
    with jax.default_device(jax.devices("cpu")[0]):
        return kernel_kinds.results()


@pytest.mark.parametrize(("threads", "compiler"), [(2, "auto"), (7, "llvm"), (64, "direct")])
def test_bits_depend_on_neither_threads_nor_generator(results_with, on_one_thread, threads, compiler):
    if compiler == "direct" and "avx2" not in FLAGS:
        compiler = "auto"
    results = results_with(TRIVET_THREADS=threads, TRIVET_CPU_COMPILER=compiler)
    assert [name for name in on_one_thread if results[name].tobytes() != on_one_thread[name].tobytes()] == []


@pytest.mark.skipif("avx2" not in FLAGS, reason="only LLVM generates code here")
def test_generators_agree_on_nans_and_subnormals(run, root, tmp_path):
    for compiler in ["direct", "llvm"]:
        script = root / "tests/python/backends/special_values.py"
        run(sys.executable, script, tmp_path / f"{compiler}.npz", TRIVET_CPU_COMPILER=compiler)
    direct, llvm = np.load(tmp_path / "direct.npz"), np.load(tmp_path / "llvm.npz")
    assert any(np.isnan(direct[name]).any() for name in direct)
    assert [name for name in direct if direct[name].tobytes() != llvm[name].tobytes()] == []


def test_moved_floats_keep_their_bits():
    bits = np.array([0xFFC00123, 0x7FC00456, 0x80000005, 0x3F800000], np.uint32)

    def move(x):
        updated = x.at[np.full(9, 3)].add(np.zeros(9, np.float32))
        return x[::-1][::-1], updated, jax.numpy.where(x < 9, x, 9.0)[2:], -(-x).T

    for moved in jax.jit(move)(bits.view(np.float32)):
        assert np.asarray(moved).view(np.uint32).tolist() == bits[-len(moved) :].tolist()


@pytest.mark.parametrize(
    ("target", "flag"),
    [
        ("avx512", "avx512vl"),
        ("avx2", "avx2"),
        ("avx", "avx"),
        ("sse4", "sse4_2"),
        ("sse2", "sse2"),
        ("neon", "asimd"),
    ],
)
def test_targets_run_or_are_refused(run, results_with, on_xla, target, flag):
    if flag not in FLAGS:
        script = "import jax; jax.numpy.ones(3) + 1"
        error = run(sys.executable, "-c", script, status=1, TRIVET_CPU_TARGET=target).stderr
        assert f"cpu_target is {target}, which this processor" in error
        return
    results = results_with(TRIVET_CPU_TARGET=target)
    for name, expected in on_xla.items():
        tolerance = 1e-4 * np.abs(expected).max() if expected.dtype.kind in "fc" else 0
        assert_allclose(results[name], expected, rtol=0, atol=tolerance, err_msg=name)


@pytest.mark.parametrize(("target", "product"), [("avx512", "vfmadd231ps\t%zmm"), ("neon", "fmla\tv")])
def test_any_target_compiles_on_any_machine(run, build, target, product):
    text = jax.jit(kernel_kinds.program).lower(kernel_kinds.MATRIX).as_text()
    code = run(build / "bin/trivet", "explain", "--code", "-", stdin=text, TRIVET_CPU_TARGET=target).stdout
    assert product in code


def test_direct_code_needs_avx2(run, build):
    variables = dict(TRIVET_CPU_TARGET="sse2", TRIVET_CPU_COMPILER="direct")
    assert "needs AVX2" in run(build / "bin/trivet", "devices", status=1, **variables).stderr
