"""The programs in samples/, run as their opening comments say."""

import re
import sys

import trivet


def test_run_program(run, build):
    assert run(build / "samples/run_program", PJRT_LIBRARY_PATH=trivet.library_path()).stdout == "2 6 12 20\n"


def test_sample_names_a_library_that_is_missing(run, build):
    assert "/absent.so" in run(build / "samples/run_program", status=1, PJRT_LIBRARY_PATH="/absent.so").stderr


def test_lock_buffers(run, build):
    process = run(build / "samples/lock_buffers", PJRT_LIBRARY_PATH=trivet.library_path())
    assert process.stdout == "1 4 9 16 on the OpenCL device\n"


def test_share_opencl(run, build):
    process = run(build / "samples/share_opencl", PJRT_LIBRARY_PATH=trivet.library_path())
    assert process.stdout == "1 8 27 64\nTrivet has returned the host's cl_mem\n"


def test_train_digits(run, root):
    table = run(sys.executable, root / "samples/train_digits.py", "--epochs", 6).stdout
    accuracy = dict(re.findall(r"^(\S+) +([\d.]+)%", table, re.MULTILINE))
    assert float(accuracy["Trivet"]) > 95
    assert float(accuracy["XLA:CPU"]) > 95
