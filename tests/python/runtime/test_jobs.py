"""Jobs of several processes, under Open MPI and MPICH. TRIVET_TEST_ALL_JOBS=1 adds slower combinations."""

import importlib.util
import os
import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import numpy as np
import pytest
from conftest import BUILD, ROOT, runs_once

sys.path.insert(0, str(ROOT))
from bench import launch

SCENARIOS = Path(__file__).with_name("job_scenarios.py")
MACHINES = Path(__file__).with_name("machines.sh")
MODEL = ["--steps", 8, "--layers", 1, "--length", 32]
MODEL_BYTES = 1 << 20


def slow(*values):
    is_wanted = os.environ.get("TRIVET_TEST_ALL_JOBS")
    return pytest.param(
        *values, marks=pytest.mark.skipif(not is_wanted, reason="TRIVET_TEST_ALL_JOBS is unset")
    )


def mpirun(family, count, **options):
    if not launch.is_installed(family) or not (BUILD / f"libtrivet_{family}.so").exists():
        pytest.skip(f"the build has no module for {family}")
    return launch.mpirun(family, count, **options)


def finish(command, *, fails=False, **variables):
    """Returns all that the job has printed."""
    environment = os.environ | {"JAX_PLATFORMS": "trivet"} | variables
    with subprocess.Popen(
        list(map(str, command)), env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as job:
        try:
            output, _ = job.communicate(timeout=240)
        finally:
            job.terminate()  # a launcher passes this on
    assert bool(job.returncode) == fails, output
    return output


def run_job(launcher, scenario, *arguments, **options):
    return finish(
        launch.python_job(launcher, SCENARIOS, scenario, launch.free_address(), *arguments), **options
    )


def losses_in(output):
    return {int(step): float(loss) for step, loss in re.findall(r"step (\d+): loss (\S+)", output)}


@pytest.fixture(scope="module")
def expect_losses():
    alone = losses_in(finish([sys.executable, ROOT / "samples/train_sharded.py", *MODEL]))
    assert alone[8] < alone[1] - 0.1

    def expect(output, first=1, last=8):
        losses = losses_in(output)
        assert list(losses) == list(range(first, last + 1)), output
        np.testing.assert_allclose(list(losses.values()), [alone[step] for step in losses], rtol=2e-6)

    return expect


@pytest.mark.parametrize(("family", "count"), [("openmpi", 2), slow("mpich", 2), slow("openmpi", 3)])
def test_collectives_with_two_devices_in_each_process(tmp_path, family, count):
    devices = "cpu:2" if os.environ.get("TRIVET_DEVICES", "cpu") == "cpu" else "opencl:0*2"
    output = run_job(
        mpirun(family, count), "collectives", TRIVET_DEVICES=devices, TRIVET_DUMP_DIR=str(tmp_path)
    )
    assert output.count("all is well") == count
    overlap = re.compile(r"start .*all_reduce.*\n(.*\n)+ *wait for collectives")
    assert any(overlap.search(plan.read_text()) for plan in tmp_path.glob("*-plan.txt"))


QUICK_TRAINING = [("openmpi", 2, "fsdp"), ("mpich", 2, "tensor")]
TRAINING = [(f, n, layout) for f in launch.FAMILIES for n in (2, 4) for layout in ("data", "fsdp", "tensor")]


@runs_once
@pytest.mark.parametrize(
    ("family", "count", "layout"), [c if c in QUICK_TRAINING else slow(*c) for c in TRAINING]
)
def test_the_sample_has_the_losses_of_one_process(expect_losses, family, count, layout):
    output = run_job(mpirun(family, count), "train", "--layout", layout, *MODEL)
    assert f"processes: {count}" in output
    expect_losses(output)


@runs_once
@pytest.mark.parametrize(
    ("family", "count"), [("openmpi", 2), slow("mpich", 2), slow("openmpi", 4), slow("mpich", 4)]
)
def test_the_sample_across_network_namespaces(expect_losses, family, count):
    machines = [*launch.UNSHARE, str(MACHINES), "--make", str(count)]
    if not launch.succeeds(*machines, "true"):
        pytest.skip("network namespaces cannot be made here")
    hosts = ",".join(f"192.0.2.{number + 1}" for number in range(count))
    remote = {
        "openmpi": ["--host", hosts, "--mca", "plm_rsh_agent", MACHINES, "--mca", "plm_rsh_no_tree_spawn", 1],
        "mpich": ["-hosts", hosts, "-launcher", "rsh", "-launcher-exec", MACHINES],
    }
    launcher = [*machines, *mpirun(family, count, tcp_only=True, interface="wire"), *remote[family]]
    output = finish([*launcher, sys.executable, SCENARIOS, "train_in_namespace", "127.0.0.1:29461", *MODEL])
    expect_losses(output)
    assert [int(sent) > 8 * MODEL_BYTES for sent in re.findall(r"sent: (\d+)", output)] == [True] * count


@runs_once
@pytest.mark.parametrize(
    ("family", "count"), [("openmpi", 2), slow("mpich", 2), slow("openmpi", 4), slow("mpich", 4)]
)
def test_a_stopped_rank_ends_the_rest_and_the_job_resumes(expect_losses, tmp_path, family, count):
    options = ["--layout", "fsdp", "--checkpoint", tmp_path / "state.npz", "--save-every", 4, *MODEL]
    launcher = mpirun(family, count)
    output = run_job(
        launcher, "train_until_signal", "SIGSTOP", *options, fails=True, TRIVET_COLLECTIVE_TIMEOUT="5"
    )
    assert output.count("rank 1 does not answer") == count - 1, output
    expect_losses(run_job(launcher, "train", *options), first=5)


@runs_once
@pytest.mark.parametrize(
    ("family", "count"), [("mpich", 2), slow("openmpi", 2), slow("openmpi", 4), slow("mpich", 4)]
)
def test_a_rank_with_another_program_ends_all(family, count):
    output = run_job(mpirun(family, count), "another_program", fails=True)
    assert output.count("agreed so far") == count, output
    verdicts = re.findall(r"rank (\d) runs another program than rank (\d)", output)
    assert len(verdicts) >= count and all("1" in ranks for ranks in verdicts), output


@runs_once
@pytest.mark.parametrize("family", [slow("openmpi")])
def test_programs_may_differ_if_they_are_not_compared(family):
    run_job(mpirun(family, 2), "another_program", TRIVET_COMPARE_PROGRAMS="no")


@runs_once
@pytest.mark.parametrize("family", ["mpich", slow("openmpi")])
def test_an_exception_in_one_rank_ends_the_rest(family):
    assert "rank 1 has exited with an error" in run_job(mpirun(family, 2), "exception", fails=True)


@runs_once
@pytest.mark.parametrize("family", ["openmpi", slow("mpich")])
def test_slow_ranks_are_waited_for_and_a_deadlock_is_not(family):
    options = {"TRIVET_DEVICES": "cpu:2", "TRIVET_COLLECTIVE_TIMEOUT": "2"}
    output = run_job(mpirun(family, 2), "slow_and_then_gone", fails=True, **options)
    assert output.count("waited") == 2, output
    assert re.search(r"deadlock: .*rank 1 (waits )?in the end of the job", output), output


@runs_once
@pytest.mark.parametrize("family", [slow("mpich"), slow("openmpi")])
def test_a_rank_that_never_starts_trivet_is_named(family):
    output = run_job(mpirun(family, 3), "absent", fails=True, TRIVET_COLLECTIVE_TIMEOUT="3")
    assert output.count("rank 1 has not joined") >= 2, output


@runs_once
@pytest.mark.skipif(not importlib.util.find_spec("mpi4py"), reason="mpi4py is not installed")
@pytest.mark.parametrize(
    ("family", "first"),
    [("openmpi", "mpi4py"), slow("openmpi", "trivet"), slow("mpich", "mpi4py"), slow("mpich", "trivet")],
)
def test_mpi4py_shares_mpi(tmp_path, family, first):
    # mpi4py's wheel knows MPICH only by its upstream name.
    (tmp_path / "libmpi.so.12").symlink_to(f"/usr/lib/{sysconfig.get_config_var('MULTIARCH')}/libmpich.so.12")
    library = {"openmpi": "libmpi.so.40", "mpich": "libmpi.so.12"}[family]
    output = run_job(
        mpirun(family, 2), "beside_mpi4py", first, MPI4PY_LIBMPI=library, LD_LIBRARY_PATH=str(tmp_path)
    )
    assert output.count("all is well") == 2


@runs_once
def test_without_a_launcher_processes_join_but_cannot_exchange():
    script = 'PMI_SIZE=2; export PMI_SIZE; for rank in 0 1; do TEST_RANK=$rank "$@" & done; wait'
    output = run_job(["sh", "-c", script, "sh"], "only_join")
    assert output.count("2 devices") == 2 and output.count("neither mpirun nor srun") == 2, output


@runs_once
def test_a_package_without_the_module_says_how_to_build_it(tmp_path):
    launcher = mpirun("mpich", 2)
    package = tmp_path / "python"
    shutil.copytree(BUILD / "python", package, symlinks=True, ignore=shutil.ignore_patterns("libtrivet_*"))
    output = run_job(launcher, "only_join", fails=True, PYTHONPATH=str(package))
    assert "install Open MPI or MPICH" in output and "python -m trivet.mpi" in output
    build = [sys.executable, "-m", "trivet.mpi", "--mpicc"]
    assert "libmpich-dev" in finish([*build, "absent-mpicc"], fails=True, PYTHONPATH=str(package))
    finish([*build, "mpicc.mpich"], PYTHONPATH=str(package))
    assert run_job(launcher, "only_join", PYTHONPATH=str(package)).count("2 devices") == 2
