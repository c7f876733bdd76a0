"""Makes the library that was just built JAX's default backend, with JAX's cpu backend as the reference.

Nothing needs installing: the build folder holds a view of the package. BUILD_DIR names another build
folder than `build`. Child processes inherit all of this.
"""

import os
import re
import subprocess
import sys
import zlib
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from stand_in import StandIn

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / os.environ.get("BUILD_DIR", "build")

sys.path.insert(0, str(BUILD / "python"))
os.environ.pop("PJRT_NAMES_AND_LIBRARY_PATHS", None)
os.environ.update(
    PYTHONPATH=os.pathsep.join(filter(None, [str(BUILD / "python"), os.environ.get("PYTHONPATH")])),
    JAX_PLATFORMS="trivet,cpu",
    TRIVET_CACHE_DIR=str(BUILD / "cache"),
    TPU_SKIP_MDS_QUERY="1",
    TRIVET_VERIFY_PASSES="yes",
    # XLA:CPU 0.10.2 gives wrong answers for some programs with these fusions on.
    XLA_FLAGS=os.environ.get("XLA_FLAGS", "") + " --xla_cpu_experimental_ynn_fusion_type=",
)


# For tests that choose their own devices, since the suite runs once for each value of TRIVET_DEVICES.
runs_once = pytest.mark.skipif(os.environ.get("TRIVET_DEVICES", "cpu") != "cpu", reason="ran with the CPU")


def pytest_configure():
    if not (BUILD / "python/trivet/libtrivet.so").is_file():
        raise pytest.UsageError(f"There is no library in {BUILD}. Build it first, or run scripts/test.")


def pytest_collection_modifyitems(config, items):
    """With TRIVET_TEST_EVERY=N, only every Nth case runs. A test's name decides which comes first."""
    step = int(os.environ.get("TRIVET_TEST_EVERY", "1"))
    counts, kept, dropped = Counter(), [], []
    for item in items:
        test = item.nodeid.partition("[")[0]
        (dropped if (zlib.crc32(test.encode()) + counts[test]) % step else kept).append(item)
        counts[test] += 1
    config.hook.pytest_deselected(items=dropped)
    items[:] = kept


def pytest_runtest_setup(item):
    if item.get_closest_marker("spmd"):
        import jax  # only now is its environment set

        if jax.device_count() < 8:
            pytest.skip("needs TRIVET_DEVICES=cpu:8 or the like")


@pytest.fixture(scope="session")
def root():
    return ROOT


@pytest.fixture(scope="session")
def build():
    return BUILD


@pytest.fixture(scope="session")
def run():
    """run(program, argument, ..., status=0, VARIABLE=value) checks the status and gives the process."""

    def run_process(*command, status=0, stdin=None, **variables):
        process = subprocess.run(
            [str(word) for word in command],
            env=os.environ | {name: str(value) for name, value in variables.items()},
            input=stdin,
            capture_output=True,
            text=True,
            timeout=900,
        )
        assert process.returncode == status, process.stdout + process.stderr
        return process

    return run_process


@pytest.fixture
def plan_of(run, build, tmp_path):
    """plan_of(function, *arguments, **jit_options) gives `trivet explain`'s plan, split at "steps:"."""
    import jax  # only now is its environment set

    def explain(function, *arguments, **options):
        program = tmp_path / "program.mlir"
        program.write_text(jax.jit(function, **options).lower(*arguments).as_text())
        return run(build / "bin/trivet", "explain", program).stdout.split("== plan\n")[1].split("steps:")

    return explain


@pytest.fixture
def trivet(run, build):
    """Runs the command, as `run` does any program."""
    return lambda *arguments, **options: run(build / "bin/trivet", *arguments, **options)


@pytest.fixture
def stand_in(run, build, tmp_path):
    """Runs processes on the stand-in OpenCL driver. They choose their own devices, so use `runs_once`."""
    return StandIn(run, build, tmp_path)


@pytest.fixture
def run_ops(run, tmp_path):
    """run_ops(ops, operands, results) runs StableHLO text through the command, so that JAX rewrites nothing.

    Each op is text such as '"stablehlo.abs"(%0)', on the operands %0, %1 and so on. For each op, `results`
    has arrays with the types of its results. The answer is the list of each op's results.
    """

    def type_of(array):
        bits = 8 * array.dtype.itemsize
        kinds = {"f": f"f{bits}", "i": f"i{bits}", "u": f"ui{bits}", "c": f"complex<f{bits // 2}>"}
        return f"tensor<{''.join(f'{size}x' for size in array.shape)}{kinds[array.dtype.kind]}>"

    def listed(arrays):
        return ", ".join(map(type_of, arrays))

    def run_text(ops, operands, results):
        names = [[f"r{op}_{i}" for i in range(len(arrays))] for op, arrays in enumerate(results)]
        values = [", ".join(f"%{name}" for name in group) for group in names]
        types = ", ".join(map(listed, results))
        parameters = ", ".join(f"%{i}: {type_of(operand)}" for i, operand in enumerate(operands))
        lines = [f"func.func @main({parameters}) -> ({types}) {{"]
        for op, defined, arrays in zip(ops, values, results, strict=True):
            used = [operands[int(index)] for index in re.findall(r"%(\d+)", op)]
            lines.append(f"{defined} = {op} : ({listed(used)}) -> ({listed(arrays)})")
        lines += [f"return {', '.join(values)} : {types}", "}"]

        inputs = [tmp_path / f"{i}.npy" for i in range(len(operands))]
        for path, operand in zip(inputs, operands, strict=True):
            np.save(path, operand)
        outputs = [word for group in names for name in group for word in ("-o", tmp_path / f"{name}.npy")]
        run(BUILD / "bin/trivet", "run", "-", *inputs, *outputs, stdin="\n".join(lines))
        return [[np.load(tmp_path / f"{name}.npy") for name in group] for group in names]

    return run_text
