"""What GPUs' drivers do and PoCL does not, on the stand-in driver."""

import re

import pytest
from conftest import runs_once
from stand_in import ARC, H100, IRIS_XE, RTX_4060

pytestmark = runs_once


def test_each_device_gets_its_own_commands(stand_in):
    script = """
        x = jax.device_put(np.arange(5, dtype="f"), jax.devices()[1])
        mark()
        print(jax.devices()[1].device_kind, -x)
        mark()
    """
    outcome = stand_in.python(script, gpus=[H100, RTX_4060])
    assert "RTX 4060 [-0. -1. -2. -3. -4.]" in outcome.stdout
    assert [launch.device for launch in outcome.calls.marked.launches] == [1]
    assert outcome.calls.marked.waits


def names_in(listing):
    return [gpu["name"] for gpu in (H100, RTX_4060, ARC, IRIS_XE, BIG_APU) if gpu["name"] in listing]


BIG_APU = dict(name="Big APU", vendor=0x1002, units=40, clock=2900, unified=1)


@pytest.mark.parametrize(
    ("gpus", "best"),
    [([IRIS_XE, RTX_4060], RTX_4060), ([BIG_APU, RTX_4060], RTX_4060), ([ARC, H100, RTX_4060], H100)],
)
def test_gpu_is_the_fastest_discrete_one(stand_in, gpus, best):
    assert names_in(stand_in.trivet("devices", "--devices=gpu", gpus=gpus).stdout) == [best["name"]]


def matmul_program(folder, size, element="f32"):
    matrix, path = f"tensor<{size}x{size}x{element}>", folder / "matmul.mlir"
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
    assert re.findall(r"schedule\W+(\w+)", stand_in.trivet("devices", gpus=gpus).stdout) == ["gpu", "cpu"]


@pytest.mark.parametrize(
    ("others", "devices"), [([], "opencl"), ([H100], "opencl:1"), ([dict(type=2)], "gpu")]
)
def test_a_driver_that_gives_wrong_answers_is_refused_by_name(stand_in, others, devices):
    gpus = [*others, LLVMPIPE | dict(driver="22.3.6")]
    error = stand_in.trivet("devices", f"--devices={devices}", gpus=gpus, status=1).stderr
    assert f"{LLVMPIPE['name']} (rusticl, version 22.3.6) is left out: it gives wrong answers" in error
    assert "install Mesa 25" in error
