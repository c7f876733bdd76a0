"""The Python package: registration with JAX, each private hook, and what the library exports."""

import re
import shutil
import sys
import tomllib
from importlib.metadata import entry_points

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax._src import xla_bridge

import trivet
from trivet import hooks

pytestmark = pytest.mark.newest_jax

DONATES = """
import jax, numpy as np
x = jax.device_put(np.ones(4, np.float32))
y = jax.jit(lambda x: x + 1, donate_argnums=0)(x)
print(jax.default_backend(), y.tolist(), x.is_deleted())
"""


def test_trivet_is_the_default_backend_in_tests():
    assert jnp.ones(1).device.platform == "trivet"


def test_library_exports_one_symbol(run):
    symbols = run("nm", "--dynamic", "--defined-only", trivet.library_path()).stdout.splitlines()
    assert [line.split()[-1] for line in symbols] == ["GetPjrtApi"]


def test_library_needs_no_llvm_or_opencl_to_load(run):
    needed = re.findall(r"NEEDED\s+(\S+)", run("objdump", "-p", trivet.library_path()).stdout)
    assert "libc.so.6" in needed
    assert not [name for name in needed if re.search(r"LLVM|OpenCL|stdc\+\+", name)]


def test_import_leaves_jax_alone(run):
    assert run(sys.executable, "-c", "import sys, trivet; print('jax' in sys.modules)").stdout == "False\n"


def test_missing_library_is_explained(run, root, tmp_path):
    shutil.copytree(root / "python/trivet", tmp_path / "trivet")
    process = run(sys.executable, "-c", "import trivet; trivet.library_path()", status=1, PYTHONPATH=tmp_path)
    assert "libtrivet.so is missing. Install" in process.stderr


def test_build_folder_has_the_entry_point_that_gets_installed(root):
    declared = tomllib.loads((root / "pyproject.toml").read_text())["project"]["entry-points"]["jax_plugins"]
    assert entry_points(group="jax_plugins")["trivet"].value == declared["trivet"]


def test_installing_does_not_change_the_default_backend():
    jax.devices()
    assert xla_bridge._backend_factories["trivet"].priority < xla_bridge._backend_factories["cpu"].priority


def test_hook_lets_jax_start_without_trivet():
    jax.devices()
    assert xla_bridge._backend_factories["trivet"].fail_quietly


def test_bad_setting_matters_only_to_those_who_choose_trivet(run):
    script = "import jax; print(jax.default_backend())"
    assert run(sys.executable, "-c", script, JAX_PLATFORMS="cpu", TRIVET_DEVICES="abacus").stdout == "cpu\n"
    assert "abacus" in run(sys.executable, "-c", script, status=1, TRIVET_DEVICES="abacus").stderr


def test_hook_allows_donation():
    x = jax.device_put(np.ones(4, np.float32))
    y = jax.jit(lambda x: x + 1, donate_argnums=0)(x)
    assert y.tolist() == [2, 2, 2, 2]
    assert x.is_deleted()


def test_library_named_in_the_environment_still_gets_the_hooks(run):
    process = run(
        sys.executable, "-c", DONATES, PJRT_NAMES_AND_LIBRARY_PATHS=f"trivet:{trivet.library_path()}"
    )
    assert process.stdout == "trivet [2.0, 2.0, 2.0, 2.0] True\n"
    assert "Trivet cannot" not in process.stderr


def test_library_named_in_the_environment_may_not_fail_quietly(run):
    script = "import jax; jax.devices(); print(jax._src.xla_bridge._backend_factories['trivet'].fail_quietly)"
    process = run(
        sys.executable, "-c", script, PJRT_NAMES_AND_LIBRARY_PATHS=f"trivet:{trivet.library_path()}"
    )
    assert process.stdout == "False\n"


def test_hook_that_jax_lacks_costs_only_its_feature(run):
    # A tuple stands for a JAX whose list can no longer be added to.
    newer_jax = "from jax._src.interpreters import mlir; mlir._platforms_with_donation = ('cpu',)"
    process = run(sys.executable, "-c", newer_jax + DONATES)
    assert process.stdout == "trivet [2.0, 2.0, 2.0, 2.0] False\n"
    assert re.findall(r"cannot switch on (.*) with JAX", process.stderr) == ["buffer donation"]


def test_hooks_after_a_failed_one_still_run(monkeypatch, caplog):
    installed = []
    monkeypatch.setattr(hooks, "HOOKS", {})
    hooks.hook("first")(lambda: __import__("jax._src.no_such_module"))
    hooks.hook("second")(lambda: installed.append("second"))
    hooks.install_all()
    assert installed == ["second"]
    assert "cannot switch on first" in caplog.text
