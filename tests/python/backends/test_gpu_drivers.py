"""What GPUs' drivers do and PoCL does not, on the stand-in driver."""

import re
import sys
from itertools import pairwise

import numpy as np
import pytest
from conftest import ROOT, runs_once
from stand_in import ARC, H100, IRIS_XE, RTX_4060

sys.path.insert(0, str(ROOT))
from bench import launch

pytestmark = runs_once


def names_in(listing):
    return [gpu["name"] for gpu in (H100, RTX_4060, ARC, IRIS_XE, BIG_APU) if gpu["name"] in listing]


BIG_APU = dict(name="Big APU", vendor=0x1002, units=40, clock=2900, unified=1)


@pytest.mark.parametrize(
    ("gpus", "best"),
    [([IRIS_XE, RTX_4060], RTX_4060), ([BIG_APU, RTX_4060], RTX_4060), ([ARC, H100, RTX_4060], H100)],
)
def test_gpu_is_the_fastest_discrete_one(stand_in, gpus, best):
    assert names_in(stand_in.trivet("devices", "--devices=gpu", gpus=gpus).stdout) == [best["name"]]


def matmul_program(folder, size):
    matrix, path = f"tensor<{size}x{size}xf32>", folder / "matmul.mlir"
    path.write_text(f"""
        func.func @main(%a: {matrix}, %b: {matrix}) -> {matrix} {{
          %c = stablehlo.dot_general %a, %b, contracting_dims = [1] x [0] : ({matrix}, {matrix}) -> {matrix}
          return %c : {matrix}
        }}""")
    return path


def test_intels_vector_engines_are_not_compute_units(stand_in, tmp_path):
    def plan(gpu, **changes):
        outcome = stand_in.trivet("explain", matmul_program(tmp_path, 1024), gpus=[gpu | changes])
        return outcome.stdout.split("== plan\n")[1]

    assert plan(ARC) == plan(ARC, units=32, eus_per_subslice=1) != plan(ARC, eus_per_subslice=1)
    old_driver = dict(vendor=0x8086, platform="Intel(R) OpenCL HD Graphics", units=256)
    assert plan(old_driver) == plan(old_driver, units=32, eus_per_subslice=1)


LLVMPIPE = dict(name="llvmpipe (LLVM 15.0.6, 256 bits)", platform="rusticl", type=2, unified=1)


def test_rusticl_takes_the_gpu_schedule_on_a_cpu_too(stand_in):
    gpus = [LLVMPIPE | dict(driver="25.0.7"), dict(type=2)]
    listing = stand_in.trivet("devices", gpus=gpus).stdout
    assert re.findall(r"^ *schedule\W+(\w+)", listing, re.MULTILINE) == ["gpu", "cpu"]


@pytest.mark.parametrize(
    ("others", "devices"), [([], "opencl"), ([H100], "opencl:1"), ([dict(type=2)], "gpu")]
)
def test_a_driver_that_gives_wrong_answers_is_refused_by_name(stand_in, others, devices):
    gpus = [*others, LLVMPIPE | dict(driver="22.3.6")]
    error = stand_in.trivet("devices", f"--devices={devices}", gpus=gpus, status=1).stderr
    assert f"{LLVMPIPE['name']} (rusticl, version 22.3.6) is left out: it gives wrong answers" in error
    assert "install Mesa 25" in error


def test_doctor_names_a_refused_driver_beside_a_usable_one(stand_in):
    gpus = [dict(type=2), LLVMPIPE | dict(driver="22.3.6")]
    report = stand_in.trivet("doctor", gpus=gpus).stdout
    assert report.count(f"\n  {LLVMPIPE['name']} (rusticl, version 22.3.6) is left out: it gives wrong") == 1
    assert report.count("self-test: passed") == 2


def test_lazy_allocation_does_not_defeat_the_recovery_from_a_shortage(stand_in):
    script = """
        def upload(mebibytes):
            return jax.device_put(np.full(mebibytes << 20, 7, np.int8)).block_until_ready()

        upload(60).delete()  # its block stays in the cache
        assert np.asarray(upload(44))[-1] == 7
        upload(99).delete()  # its size class is more than is free
        try:
            upload(101)
        except jax.errors.JaxRuntimeError as error:
            print(error)
        upload(60)
        print("limit", jax.devices()[0].memory_stats()["bytes_limit"] >> 20)
    """
    output = stand_in.python(script, gpus=[H100 | dict(memory=8 << 30)], STAND_IN_FREE_BYTES=100 << 20).stdout
    assert "RESOURCE_EXHAUSTED" in output
    assert "limit 7680" in output


def test_temporaries_are_spilled_when_another_process_holds_the_memory(stand_in):
    script = """
        def there_and_back(x):
            _, stack = jax.lax.scan(lambda row, _: (row[::-1] + 1, row), x, length=24)
            return jax.lax.scan(lambda total, row: (total[::-1] + row, None), x, stack, reverse=True)[0]

        x = np.arange(1 << 17, dtype="i") % 5
        compiled = jax.jit(there_and_back).lower(x).compile()
        assert compiled.memory_analysis().temp_size_in_bytes > 10 << 20
        np.testing.assert_array_equal(compiled(x), 25 * x + sum(range(24)))
    """
    stand_in.python(script, STAND_IN_FREE_BYTES=6 << 20)


def test_only_a_reset_disables_the_device(stand_in):
    script = """
        for _ in range(5):
            try:
                print(jnp.negative(np.ones(1, "f")))
            except Exception as error:
                print(repr(error))
    """
    lines = stand_in.python(script, STAND_IN_REFUSED_LAUNCH=2, STAND_IN_RESET_LAUNCH=4).stdout.splitlines()
    outcomes = ["[-1.]", "still usable", "[-1.]", "CL_OUT_OF_RESOURCES (-5)", "only in a new process"]
    assert all(outcome in line for outcome, line in zip(outcomes, lines, strict=True)), lines


def test_a_long_kernel_runs_in_flushed_ranges_unless_there_is_no_watchdog(stand_in, tmp_path):
    np.save(matrix := tmp_path / "matrix.npy", np.zeros((2048, 2048), "f"))

    def calls(gpu):
        arguments = [matmul_program(tmp_path, 2048), matrix, matrix, "-o", tmp_path / "result.npy"]
        return stand_in.trivet("run", *arguments, gpus=[gpu], STAND_IN_SKIPS_KERNELS=1).calls

    slow = dict(vendor=0x10DE, units=1, clock=500)
    (whole,) = calls(slow | dict(watchdog=0)).launches
    ranges = calls(slow | dict(watchdog=1))
    assert 4 <= len(ranges.launches) <= 8  # 2^33 FMAs are 270 ms at its peak
    assert sum(call.work_items for call in ranges.launches) == whole.work_items
    order = [call.name for call in ranges if call.name in ("clEnqueueNDRangeKernel", "clFlush")]
    assert all(after == "clFlush" for name, after in pairwise(order) if name != "clFlush")
    assert len(calls(RTX_4060 | dict(watchdog=1)).launches) == 1


def test_ranges_give_the_whole_kernels_results(stand_in):
    """One kernel's tasks are work-groups, and the other's are work-items."""
    script = """
        def scramble(x):
            for _ in range(64):
                x = (x ^ x >> 7) * 5
            return x

        random = np.random.default_rng(0)
        a, b = random.integers(-4, 5, (2, 500, 500)).astype(np.float64)
        x = random.integers(0, 1 << 30, 500_001)
        for _ in range(2):
            np.testing.assert_array_equal(jnp.matmul(a, b), a @ b)
        mark()
        expected = scramble(x).astype(np.float64)
        np.testing.assert_array_equal(jax.jit(lambda x: scramble(x).astype(np.float64))(x), expected)
        mark()
    """
    calls = stand_in.python(script, gpus=[dict(units=1, clock=500)], JAX_ENABLE_X64=1).calls
    assert len(calls.marked.launches) > 1
    assert len(calls.launches) - len(calls.marked.launches) > 2


FOUR_GPUS = [H100] * 4


def test_a_rank_takes_the_gpu_that_jax_gives_it(stand_in):
    script = f"""
        address = "{launch.free_address()}"
        jax.distributed.initialize(
            address, 1, 0, [2], cluster_detection_method="deactivate", coordinator_bind_address=address
        )
        (device,) = jax.local_devices()
        np.asarray(jax.device_put(np.ones(3, "f"), device))
    """
    calls = stand_in.python(script, gpus=[IRIS_XE, *FOUR_GPUS], TRIVET_DEVICES="gpu").calls
    assert {call.device for call in calls.named("clEnqueueWriteBuffer")} == {3}


@pytest.mark.parametrize(("gpus", "ids", "taken"), [(FOUR_GPUS, "0,3", {0, 3}), ([H100], "70", {0})])
def test_local_device_ids_choose_among_the_visible_gpus(stand_in, gpus, ids, taken):
    calls = stand_in.trivet("devices", "--devices=gpu", f"--option=local_device_ids={ids}", gpus=gpus).calls
    assert {call.device for call in calls.named("clCreateCommandQueue")} == taken


@pytest.mark.parametrize(
    ("ids", "error"),
    [("4", "is 4, and this process sees only 4"), ("1,x", "a comma list of numbers")],
)
def test_bad_local_device_ids_are_refused(stand_in, ids, error):
    options = ["--devices=gpu", f"--option=local_device_ids={ids}"]
    assert error in stand_in.trivet("devices", *options, gpus=FOUR_GPUS, status=1).stderr


def test_a_job_on_cpus_may_have_any_number_of_ranks_on_a_machine(trivet):
    assert trivet("devices", "--devices=cpu", "--option=local_device_ids=191").stdout.startswith("0: ")
