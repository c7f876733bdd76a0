"""Scripts that are written for JAX's cpu backend run on Trivet: in its place, or beside it."""

import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse
from conftest import runs_once
from jax import lax
from jax.experimental.sparse.linalg import spsolve

pytestmark = pytest.mark.newest_jax

SCRIPT = """
import os, sys
os.environ["XLA_FLAGS"] = "--xla_force_host_platform_device_count=3"
import jax, jax.numpy as jnp, numpy as np

device = jax.devices()[0]
assert device.platform == jax.default_backend() == "cpu" and "trivet" in device.client.platform_version
assert jax.devices("cpu") == jax.devices()
assert jax.device_count() == (3 if device.backend == "cpu" else 1)
assert jax.lax.platform_dependent(cpu=lambda: 1, default=lambda: 2) == 1
assert jax.jit(lambda x: jax.pure_callback(np.square, x, x))(3.0) == 9
assert str(device) == "cpu:0"  # Orbax finds a checkpoint's devices by this

# A call with callbacks returns once they have run, and raises their errors itself.
import time
seen = []
jax.jit(lambda x: jax.debug.callback(lambda x: time.sleep(0.05) or seen.append(x), x))(1)
assert seen == [1]
invert = jax.jit(lambda x: jax.pure_callback(lambda x: np.float32(1 / float(x)), x, x))
for _ in range(2):
    assert invert(2.0) == 0.5
    try:
        invert(0.0)
    except (RuntimeError, ValueError) as error:
        assert "ZeroDivisionError" in str(error)
    else:
        sys.exit("the call has returned")
assert np.from_dlpack(jnp.from_dlpack(np.arange(3))).tolist() == [0, 1, 2]

solve = jax.jit(jnp.linalg.solve)
arguments = jnp.diag(jnp.array([2.0, 4.0])), jnp.ones(2)
assert solve(*arguments).tolist() == [0.5, 0.25]
open(sys.argv[1], "wb").write(jax.export.export(solve)(*arguments).serialize())
"""


def test_a_script_runs_in_the_place_of_the_cpu_and_exports_for_xla(run, tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    run(sys.executable, "-m", "trivet", tmp_path / "script.py", tmp_path / "solve", JAX_PLATFORMS="")
    solve = jax.export.deserialize(bytearray((tmp_path / "solve").read_bytes()))
    with jax.default_device(jax.devices("cpu")[0]):
        assert solve.call(np.diag(np.float32([5, 8])), np.float32([10, 2])).tolist() == [2, 0.25]


@runs_once
@pytest.mark.parametrize("platforms", ["trivet", "trivet,cpu"])
def test_both_names_give_one_client(run, platforms):
    code = """import jax; jax.config.update("jax_num_cpu_devices", 2)
print(len(jax.devices("cpu")), jax.devices("cpu") == jax.devices("trivet") == jax.devices())"""
    assert run(sys.executable, "-m", "trivet", "-c", code, JAX_PLATFORMS=platforms).stdout == "2 True\n"


@runs_once
def test_the_compilation_cache_keeps_xlas_entries_apart(run, tmp_path):
    def entries_after(*launcher):
        settings = {
            "JAX_COMPILATION_CACHE_DIR": tmp_path,
            "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": 0,
            "JAX_PERSISTENT_CACHE_MIN_ENTRY_SIZE_BYTES": -1,
        }
        code = "import jax; print(jax.jit(jax.numpy.square)(3))"
        assert run(sys.executable, *launcher, "-c", code, JAX_PLATFORMS="cpu", **settings).stdout == "9\n"
        return {path.name: path.read_bytes() for path in tmp_path.glob("*-cache")}

    xlas, both = entries_after(), entries_after("-m", "trivet")
    assert len(both) == 2 * len(xlas) > 0 and xlas.items() < both.items()


FAILS_ON_ONE_DEVICE = """
import time, jax, numpy as np
seen = []

def check(x):
    assert x[0] > 0, "no zero"
    time.sleep(0.1)
    seen.append(x)
    return x

twice = jax.pmap(lambda x: jax.pure_callback(check, x, jax.pure_callback(check, x, x)))
try:
    twice(np.float32([[0], [1]]))
except (RuntimeError, ValueError) as error:
    print("no zero" in str(error), len(seen))
"""


@runs_once
def test_a_callbacks_error_waits_for_the_other_devices_callbacks(run):
    done = run(sys.executable, "-m", "trivet", "-c", FAILS_ON_ONE_DEVICE, TRIVET_DEVICES="cpu:2")
    assert done.stdout == "True 2\n"


@runs_once
def test_arrays_of_strings_in_the_place_of_the_cpu(run):
    code = """import jax, numpy as np
words = jax.device_put(np.array(["a", "bcd"], np.dtypes.StringDType()), jax.devices()[0])
print(np.asarray(words).tolist(), words.device.device_kind)"""
    assert run(sys.executable, "-m", "trivet", "-c", code).stdout == "['a', 'bcd'] cpu\n"


@runs_once
def test_jaxs_count_of_cpu_devices_holds_under_trivets_own_name(run):
    code = "import jax; print(jax.default_backend(), jax.device_count())"
    assert run(sys.executable, "-c", code, JAX_NUM_CPU_DEVICES=3).stdout == "trivet 3\n"


def test_the_platforms_name_chooses_the_default_device():
    with jax.default_device(jax.devices("cpu")[0]):
        with jax.default_device("trivet"):
            assert jnp.arange(3).device == jax.jit(jnp.sin)(1.0).device == jax.devices("trivet")[0]
        assert jax.jit(jnp.sin)(1.0).device.platform == "cpu"
    with pytest.raises(ValueError, match="default_device"), jax.default_device("tripod"):
        pass


@runs_once
def test_a_replacement_that_fails_does_not_fall_back_to_xla(run):
    command = sys.executable, "-c", "import jax; jax.devices()"
    errors = run(*command, status=1, JAX_PLATFORMS="", TRIVET_REPLACE_BACKEND="gpu").stderr
    assert 'TRIVET_REPLACE_BACKEND cannot be "gpu"' in errors


def test_there_is_a_cpu_device_without_jaxs_cpu_backend(run):
    code = """import jax; device = jax.devices("cpu")[0]
print(device.platform, device.backend, jax.device_put(jax.numpy.arange(3), device) + 1)"""
    assert run(sys.executable, "-c", code, JAX_PLATFORMS="trivet").stdout == "trivet cpu [1 2 3]\n"


def test_platform_dependent_takes_the_cpu_branch_only_if_no_other_fits():
    for call in (lambda f: f(1.0), lambda f: jax.jit(f)(1.0)):
        assert call(lambda x: lax.platform_dependent(x, cuda=jnp.sin, cpu=jnp.negative)) == -1
        assert call(lambda x: lax.platform_dependent(x, cpu=jnp.sin, default=jnp.negative)) == -1


def test_a_function_that_is_exported_for_the_cpu_runs_under_trivets_own_name():
    def call_exported_for(*platforms):
        choose = jax.jit(lambda x: lax.platform_dependent(x, cpu=jnp.negative, default=jnp.square))
        return jax.export.export(choose, platforms=platforms)(3.0).call(3.0)

    assert call_exported_for("cpu").device.platform == "trivet"
    assert call_exported_for("cpu") == call_exported_for("tpu", "cpu") == -3
    assert call_exported_for("cpu", "trivet") == 9
    with pytest.raises(ValueError, match="exported for platforms"):
        call_exported_for("tpu")


def test_spsolve_and_its_gradient():
    a = scipy.sparse.diags([-1.0, 3.0, -0.5], [-1, 0, 1], (6, 6)).tocsr()
    with jax.enable_x64():
        matrix, b = [jnp.asarray(part) for part in (a.data, a.indices, a.indptr)], jnp.ones(6)
        total, gradient = jax.jit(jax.value_and_grad(lambda b: spsolve(*matrix, b).sum()))(b)
    np.testing.assert_allclose(total, np.linalg.solve(a.toarray(), b).sum(), rtol=1e-12)
    np.testing.assert_allclose(gradient, np.linalg.solve(a.toarray().T, b), rtol=1e-12)


def every_factorisation(a):
    """Results that do not depend on the signs of eigenvectors."""
    linalg, hermitian = lax.linalg, a @ a.conj().mT + jnp.eye(4)
    values, left, right = linalg.eig(a)
    packed, taus = jax._src.lax.linalg.geqrf(a)
    bands = a[:, 0].at[:, 0].set(0), a[:, 1] + 5, a[:, 2].at[:, -1].set(0)
    return [
        linalg.cholesky(hermitian),
        linalg.triangular_solve(hermitian, a, left_side=True, transpose_a=True, conjugate_a=True),
        linalg.triangular_solve(a, a, lower=True, unit_diagonal=True),
        linalg.lu(a),
        linalg.qr(a),
        linalg.qr(a, pivoting=True),
        linalg.ormqr(packed, taus, a, left=False, transpose=True),
        [abs(part) for part in linalg.eigh(hermitian)],
        [abs(part) for part in linalg.svd(a[:, :3], full_matrices=False)],
        linalg.svd(a, compute_uv=False, algorithm=linalg.SvdAlgorithm.QR),
        [values, abs(left), abs(right)],
        [abs(part) for part in linalg.schur(a)],
        linalg.hessenberg(a),
        linalg.tridiagonal(hermitian, lower=False),
        linalg.tridiagonal_solve(*bands, a),
        linalg.tridiagonal_solve(*bands, a, perturb_singular=True),
    ]


@runs_once
@pytest.mark.parametrize("dtype", [np.float32, np.complex64])
def test_the_lapack_calls_of_a_function_that_is_exported_for_the_cpu(dtype):
    random = np.random.default_rng(0)
    a = (random.normal(size=(2, 4, 8)).astype(np.float32).view(dtype)[..., :4]).copy()
    unstable = [f"lapack_{t}{r}_ffi" for t in "sc" for r in ("geqp3", "ormqr", "unmqr", "gesvd")]
    checks = jax.export.DisabledSafetyCheck
    anywhere = [checks.platform(), *map(checks.custom_call, [*unstable, "tridiagonal_solve_perturbed_ffi"])]
    exported = jax.export.export(jax.jit(every_factorisation), platforms=["cpu"], disabled_checks=anywhere)(a)
    expected = exported.call(jax.device_put(a, jax.devices("cpu")[0]))
    found = exported.call(jax.device_put(a, jax.devices("trivet")[0]))
    jax.tree.map(lambda x, y: np.testing.assert_allclose(x, y, atol=1e-4), found, expected)


@runs_once
def test_the_options_of_gomlx_and_zml():
    options = {"preallocate": False, "cpu_device_count": 4}
    jax.devices()
    assert jax._src.lib.xla_client.make_c_api_client("trivet", options).device_count() == 4
