"""The checks that guard the build: missing packages, and includes that break the layers."""

import sys

import pytest


def test_missing_packages_are_named_in_one_apt_line(run, root, tmp_path):
    # Headers are looked for only under a folder that has none.
    hide_headers = [f"-DCMAKE_FIND_ROOT_PATH={tmp_path}", "-DCMAKE_FIND_ROOT_PATH_MODE_INCLUDE=ONLY"]
    process = run("cmake", "-S", root, "-B", tmp_path, "-G", "Ninja", *hide_headers, status=1)
    (line,) = [line for line in process.stderr.splitlines() if "apt install" in line]
    assert {"libhwloc-dev", "libcjson-dev", "libcmocka-dev"} <= set(line.split())
    assert "g++" not in line


@pytest.mark.parametrize(
    ("path", "included", "allowed"),
    [
        ("plugin/a.c", '"base/b.h"', True),
        ("base/a.c", "<stdio.h>", True),
        ("cpu/jit/a.c", '"program/kernel/b.h"', True),
        ("cpu/jit/a.c", '"compiler/ir/b.h"', False),
        ("opencl/a.c", '"compiler/compile.h"', False),
        ("device/a.c", '"compiler/ir/b.h"', False),
        ("runtime/execute/a.c", '"compiler/compile.h"', True),
        ("runtime/execute/a.c", '"compiler/ir/b.h"', False),
        ("plugin/a.c", '"compiler/schedule/b.h"', False),
        ("plugin/a.c", '"opencl/b.h"', False),
        ("compiler/codegen/a.c", '"program/kernel/b.h"', True),
        ("compiler/codegen/a.c", '"device/b.h"', False),
        ("compiler/compile.c", '"compiler/schedule/b.h"', True),
        ("compiler/schedule/a.c", '"compiler/compile.h"', False),
        ("compiler/schedule/a.c", '"compiler/fusion/b.h"', True),
        ("compiler/fusion/a.c", '"compiler/schedule/b.h"', False),
        ("compiler/codegen/gpu/a.c", '"compiler/fusion/b.h"', False),
        ("compiler/optimize/a.c", '"compiler/decompose/b.h"', True),
        ("compiler/normalize/a.c", '"compiler/decompose/b.h"', False),
        ("compiler/ir/a.h", '"compiler/read/b.h"', False),
        ("base/a.c", "<runtime/b.h>", False),
        ("cpu/a.c", '"opencl/b.h"', False),
        ("opencl/a.c", '"cpu/b.h"', False),
        ("tools/a.c", '"runtime/b.h"', False),
        ("base/a.c", '"b.h"', False),
        ("base/a.c", '"base/../plugin/b.h"', False),
        ("elsewhere/a.c", "<stdio.h>", False),
    ],
)
def test_layers(run, root, tmp_path, path, included, allowed):
    (tmp_path / path).parent.mkdir(parents=True)
    (tmp_path / path).write_text(f"#include {included}\n")
    process = run(sys.executable, root / "scripts/check_layers.py", tmp_path, status=0 if allowed else 1)
    assert process.stdout.startswith(f"{path}:") != allowed


def test_a_crowded_folder_is_refused(run, root, tmp_path):
    (tmp_path / "base/inner").mkdir(parents=True)
    for number in range(42):
        (tmp_path / f"base/{number}.c").touch()
        (tmp_path / f"base/inner/{number}.c").touch()
    run(sys.executable, root / "scripts/check_layers.py", tmp_path)
    (tmp_path / "base/one_more.h").touch()
    process = run(sys.executable, root / "scripts/check_layers.py", tmp_path, status=1)
    assert process.stdout.startswith("base: 43 source files")
