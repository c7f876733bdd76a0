"""`trivet doctor`, `bench` and `tune`, the tuning file, and `bench.gpu`, which uses them."""

import json
import re
import sys
from pathlib import Path

import jax
import numpy as np
import oclgrind
import pytest
from conftest import runs_once

pytestmark = runs_once

GPU_SCHEDULE = ["--devices=opencl:0", "--option=opencl_schedule=gpu"]


@pytest.fixture
def unregistered_nvidia(run, build, tmp_path):
    """The variables of a machine where PoCL has the name of NVIDIA's driver, and none is registered."""
    (pocl,) = Path("/etc/OpenCL/vendors/pocl.icd").read_text().split()
    stand_in = tmp_path / "libnvidia-opencl.so.1"
    run("cc", "-shared", "-o", stand_in, "-xc", "-", "-Wl,--no-as-needed", f"-l:{pocl}", stdin="")
    home = dict(HOME=tmp_path, POCL_CACHE_DIR=build / "cache/pocl")
    return home | dict(LD_LIBRARY_PATH=tmp_path, OCL_ICD_VENDORS=tmp_path, OCL_ICD_FILENAMES="")


def test_doctors_advice_for_containers_works(trivet, run, build, unregistered_nvidia):
    report = trivet("doctor", **unregistered_nvidia).stdout
    assert "no OpenCL driver is registered" in report
    assert report.count("self-test: passed") == 1
    (remedy,) = re.findall(r"mkdir -p ~.*", report)
    report = run("bash", "-c", f"{remedy} && {build}/bin/trivet doctor", **unregistered_nvidia).stdout
    assert "nvidia.icd: libnvidia-opencl.so.1" in report
    assert report.count("self-test: passed") == 2


def test_doctor_outlives_broken_drivers(trivet, run, tmp_path):
    source = "#include <signal.h>\n__attribute__((constructor)) void start(void) { raise(SIGKILL); }"
    run("cc", "-shared", "-xc", "-", "-o", tmp_path / "dying.so", stdin=source)
    (tmp_path / "dying.icd").write_text(f"{tmp_path}/dying.so\n")
    (tmp_path / "absent.icd").write_text("libabsent.so\n")
    report = trivet("doctor", status=1, OCL_ICD_VENDORS=tmp_path).stdout
    assert "dying.so crashed" in report
    assert "It cannot be loaded: libabsent.so" in report
    assert "self-test: passed" in report


@oclgrind.is_installed
def test_doctor_suggests_a_gpu_only_if_its_answers_are_right(trivet):
    simulated_gpu = dict(OCL_ICD_VENDORS=oclgrind.DRIVER, TRIVET_CACHE_DIR="none")
    broken = trivet(
        "doctor", status=1, OCLGRIND_BUILD_OPTIONS="-Dget_global_id(axis)=0", **simulated_gpu
    ).stdout
    assert "FAILED: map of size" in broken
    assert "Set TRIVET_DEVICES=gpu" not in broken
    assert "Set TRIVET_DEVICES=gpu" in trivet("doctor", **simulated_gpu).stdout


@oclgrind.is_installed
def test_a_device_that_cannot_serve_is_left_out_with_the_reason(trivet):
    tiny_gpu = dict(OCL_ICD_VENDORS=oclgrind.DRIVER, OCLGRIND_LOCAL_MEM_SIZE=1024)
    assert "under 4 KiB of local memory" in trivet("devices", "--devices=gpu", status=1, **tiny_gpu).stderr


def test_bench_times_operations_and_programs(trivet):
    table = trivet("bench", "--size=33").stdout
    for name in ("map", "transpose", "row sums", "scan", "sort", "product"):
        assert re.search(rf"^{name} +33 .* (GB|GFLOP)/s$", table, re.MULTILINE)
    donating = jax.jit(lambda x: x + 1, donate_argnums=0).lower(np.float32(1)).as_text()
    assert re.search(r"best \S+ ms, median \S+ ms", trivet("bench", "-", "f32=1", stdin=donating).stdout)


def test_tune_leaves_a_file_that_later_processes_follow(trivet, tmp_path):
    def facts(*options):
        listing = trivet("devices", *GPU_SCHEDULE, *options, TRIVET_CACHE_DIR=tmp_path).stdout
        return dict(re.findall(r"^   (\w+): (.*)", listing, re.MULTILINE))

    def tile(*options):
        return facts(*options)["product_tile"]

    tuning = trivet("tune", "--size=8", *GPU_SCHEDULE, TRIVET_CACHE_DIR=tmp_path)
    assert re.search(r"\[#+ *\] (\d+)/\1 ", tuning.stderr)
    assert "left out" not in tuning.stdout
    file = Path(facts()["tuning_file"])
    saved = json.loads(file.read_text())
    assert f"product_tile={tile()}" in tuning.stdout

    # Released versions wrote the second key too.
    saved |= dict(product_tile="32x16/4x2/8/2", clblast_from="512")
    file.write_text(json.dumps(saved))
    assert tile() == "32x16/4x2/8/2"
    assert tile("--option=product_tile=default", "--option=clblast_from=9") == "default"
    assert tile("--option=opencl_schedule=cpu") == "default"
    assert "nothing to tune" in trivet("tune", "--devices=opencl:0", "--option=opencl_schedule=cpu").stdout
    for unusable in (
        json.dumps(saved | dict(version=0)),
        json.dumps(saved | dict(product_tile="3")),
        "{",
        "[]",
    ):
        file.write_text(unusable)
        assert tile() == "default"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["tune"], "needs no tuning"),
        (["tune", "--devices=opencl:0", "--option=cache_dir=none"], "set the option cache_dir"),
        (["devices", "--option=product_tile=48x64/4x4/8/1"], "powers of two"),
        (["devices", "--option=product_tile=64x64/4x4/8"], "powers of two"),
    ],
)
def test_mistakes_in_tuning_are_explained(trivet, arguments, message):
    assert message in trivet(*arguments, status=1).stderr


def run_with_options(trivet, folder, function, arguments, options):
    """Checks the results, and gives the explanation."""
    program = jax.jit(function).lower(*arguments).as_text()
    expected = function(*arguments)
    inputs = [folder / f"input{i}.npy" for i in range(len(arguments))]
    outputs = [folder / f"output{i}.npy" for i in range(len(expected))]
    for path, argument in zip(inputs, arguments, strict=True):
        np.save(path, argument)
    trivet("run", "-", *inputs, *(f"--output={path}" for path in outputs), *options, stdin=program)
    for path, answer in zip(outputs, expected, strict=True):
        np.testing.assert_array_equal(np.load(path), answer)
    return trivet("explain", "-", *options, stdin=program).stdout


def small_integers(*shape):
    return np.random.default_rng(shape).integers(-4, 5, shape).astype(np.float32)


def test_a_chosen_tile_shapes_the_matmul(trivet, tmp_path):
    arguments = small_integers(700, 21), small_integers(21, 500)
    options = [*GPU_SCHEDULE, "--option=product_tile=16x8/2x2/4/2"]
    plan = run_with_options(trivet, tmp_path, lambda a, b: [a @ b], arguments, options)
    assert f" {44 * 63} tasks" in plan


def test_gpu_command_registers_the_driver_and_reports(run, root, monkeypatch, tmp_path, unregistered_nvidia):
    monkeypatch.chdir(root)
    path = tmp_path / "report.json"
    command = [sys.executable, "-m", "bench.gpu", "tiny_call", "--baseline=cpu", "--size=64", "--json", path]
    output = run(*command, TRIVET_DEVICES="cpu", **unregistered_nvidia).stdout
    for words in ("registers it for itself", "Device opencl:0", "GFLOP/s", "1 passed, 0 failed"):
        assert words in output
    result = json.loads(path.read_text())["results"]["tiny_call"]
    assert len(result["kernels"]) == 1
    for figures in (result["highest"], result["default"]):
        assert figures["ratio"] == figures["baseline"] / figures["trivet"]

    assert "0 passed, 0 failed" in run(*command, "--deadline=0", status=1).stdout
    assert set(json.loads(path.read_text())["skipped"].values()) == {"the deadline has passed"}
