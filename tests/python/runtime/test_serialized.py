"""Executables that outlive their process: serialize_executable, jax.export and JAX's persistent cache."""

import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from conftest import runs_once
from jax import lax
from jax.experimental import serialize_executable

pytestmark = pytest.mark.newest_jax

X = np.random.default_rng(0).standard_normal((24, 24)).astype(np.float32)

CACHED = """
import os, resource, signal, jax, jax.numpy as jnp, numpy as np
hits = []
jax.monitoring.register_event_listener(lambda event: hits.append(event.endswith("cache_hits")))
if limit := int(os.environ.get("DIE_AFTER_BYTES", 0)):
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))
x = jax.device_put(np.arange(8.0), jax.NamedSharding(jax.sharding.Mesh(jax.devices(), "x"), jax.P("x")))
print([float(jax.jit(lambda x: (x**power).sum())(x)) for power in (1, 2, 3)], sum(hits))
"""
ANSWERS = "[28.0, 140.0, 784.0]"


def every_kind_of_step(x):
    y = lax.while_loop(lambda y: y.sum() < 1e3, lambda y: jnp.abs(y) * 2 + X, jax.nn.softmax(x @ x))
    y = lax.cond(y[0, 0] > 0, jnp.sort, lambda y: jnp.cumsum(y, 1), y)
    return y.T.astype(jnp.bfloat16), jnp.linalg.eigvalsh(x + x.T), jnp.linalg.eigvals(x), jnp.fft.rfft(x)


def test_a_loaded_executable_gives_the_same_bits_and_still_donates():
    compiled = jax.jit(lambda x: (x + 1, every_kind_of_step(x)), donate_argnums=0).lower(X).compile()
    loaded = serialize_executable.deserialize_and_load(*serialize_executable.serialize(compiled))
    again = serialize_executable.deserialize_and_load(*serialize_executable.serialize(loaded))
    x = jnp.array(X)
    jax.tree.map(np.testing.assert_array_equal, again(x), compiled(jnp.array(X)))
    assert x.is_deleted()
    assert loaded.cost_analysis() == compiled.cost_analysis()
    assert loaded.as_text() == compiled.as_text()


def test_an_executable_of_xla_is_refused():
    cpu = jax.devices("cpu")[0]
    foreign = jax.jit(jnp.sin).lower(jax.device_put(X, cpu)).compile().runtime_executable().serialize()
    with pytest.raises(jax.errors.JaxRuntimeError, match="not an executable that Trivet serialized"):
        jax.devices()[0].client.deserialize_executable(foreign, jax.devices()[:1])


def test_an_exported_function_of_any_length():
    shape = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n, 24"), np.float32)
    exported = jax.export.export(jax.jit(lambda x: jnp.tanh(x @ X).sum()))(shape)
    for rows in (X[:1], X):
        np.testing.assert_allclose(exported.call(rows), np.tanh(rows @ X).sum(), atol=1e-4)


@pytest.fixture
def cache(tmp_path):
    return {
        "JAX_COMPILATION_CACHE_DIR": str(tmp_path),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
        "PYTHONDONTWRITEBYTECODE": "1",
        "TRIVET_DEVICES": "cpu:2",
    }


@runs_once
def test_the_cache_recovers_from_a_killed_writer(run, cache, tmp_path):
    run(sys.executable, "-c", CACHED, status=-25, DIE_AFTER_BYTES=200, **cache)
    assert [entry.stat().st_size for entry in tmp_path.iterdir()] == [200]
    healing = run(sys.executable, "-c", CACHED, **cache)
    assert healing.stdout == f"{ANSWERS} 0\n" and "Replacing" in healing.stderr
    assert run(sys.executable, "-c", CACHED, **cache).stdout == f"{ANSWERS} 3\n"


@runs_once
def test_two_writers_at_once_leave_a_cache_that_works(run, cache):
    command = [sys.executable, "-c", CACHED]
    writers = [
        subprocess.Popen(command, env=os.environ | cache, stdout=subprocess.PIPE, text=True) for _ in "ab"
    ]
    assert [writer.communicate()[0].startswith(ANSWERS) for writer in writers] == [True, True]
    assert run(*command, **cache).stdout.startswith(ANSWERS)


@runs_once
def test_sharded_executables_and_exports(run):
    script = """
import jax, numpy as np
from jax.experimental import serialize_executable as executables
mesh = jax.sharding.Mesh(np.array(jax.devices()[::-1]).reshape(2, 2), ("x", "y"))
host = np.arange(64.0, dtype=np.float32).reshape(8, 8)
x = jax.device_put(host, jax.NamedSharding(mesh, jax.P("x", "y")))
square = jax.jit(lambda x: x @ x)
saved = executables.serialize(square.lower(x).compile())
loaded = executables.deserialize_and_load(*saved, execution_devices=list(mesh.devices.flat))
assert "all-" in loaded.as_text() and loaded.runtime_executable().hlo_modules()[0].spmd_output_sharding
exported = jax.export.export(square)(x)
for result in loaded(x), exported.call(x):
    np.testing.assert_array_equal(result, host @ host)
    assert result.sharding.is_equivalent_to(square(x).sharding, 2)
"""
    run(sys.executable, "-c", script, TRIVET_DEVICES="cpu:4")
