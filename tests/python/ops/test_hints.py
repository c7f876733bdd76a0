"""Custom calls that steer XLA's scheduler and its buffers, and change no value."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from conftest import runs_once
from jax import lax
from jax._src.lax import parallel
from jax._src.state.primitives import pin, unpin
from numeric_cases import needs_newest_jax

X = np.arange(6, dtype=np.float32).reshape(2, 3)


def control_dep(first, second):
    jax.ffi.ffi_call("control_dep", (), has_side_effect=True)(first, second)


@pytest.mark.skipif(jax.__version_info__ >= (0, 11), reason="JAX cannot lower a dependency on a future")
def test_control_dependencies_between_arrays_and_futures():
    @jax.jit
    @jax.shard_map(mesh=jax.make_mesh((1,), ("i",)), in_specs=jax.P(), out_specs=jax.P(), check_vma=False)
    def overlapped(x):
        future, squares = parallel.all_gather_start(x, "i", tiled=True), x * x
        gathered = future.done()
        control_dep(future.x, squares)
        control_dep(squares, gathered)
        return gathered + squares

    np.testing.assert_array_equal(overlapped(X), X + X * X)


@runs_once
@pytest.mark.newest_jax
def test_dce_sink_keeps_work_whose_result_is_unused():
    def flops(is_kept):
        compiled = jax.jit(lambda x: lax.dce_sink(x @ x.T, prevent_mlir_dce=is_kept) or x).lower(X).compile()
        np.testing.assert_array_equal(compiled(X), X)
        return compiled.cost_analysis()["flops"]

    assert flops(True) > flops(False) == 0


def test_a_pinned_buffer_is_an_array(trivet):
    double = jax.jit(lambda x: 2 * unpin(pin(x)))
    np.testing.assert_array_equal(double(X), 2 * X)
    assert "kernel0" in trivet("explain", "-", stdin=double.lower(X).as_text()).stdout


@needs_newest_jax
@pytest.mark.newest_jax
def test_pinned_references():
    @jax.jit
    def reverse(x):
        source, target = jax.new_ref(x, pin=True), jax.empty_ref(jax.typeof(x), pin=True)
        target[0], target[1] = source[1], source[0]
        return jax.freeze(target)

    np.testing.assert_array_equal(reverse(jnp.asarray(X)), X[::-1])
