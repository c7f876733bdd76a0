"""Arrays whose axes lie in memory in another order than row-major."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental.layout import Format, Layout

BLOCK = np.arange(2 * 3 * 5, dtype=np.float32).reshape(2, 3, 5)


def ordered(*major_to_minor, kind="device"):
    return Format(
        Layout(major_to_minor), jax.sharding.SingleDeviceSharding(jax.devices()[0], memory_kind=kind)
    )


@pytest.mark.parametrize("order", list(itertools.permutations(range(3)))[1::2])
def test_the_bytes_lie_in_the_order_asked_for(order):
    array = jax.device_put(BLOCK, ordered(*order))
    assert array.format.layout.major_to_minor == order
    np.testing.assert_array_equal(array, BLOCK)
    on_host = jax.device_put(array, ordered(*order, kind="pinned_host")).block_until_ready()
    stored = np.ctypeslib.as_array(
        (np.ctypeslib.ctypes.c_float * BLOCK.size).from_address(on_host.unsafe_buffer_pointer())
    )
    np.testing.assert_array_equal(stored, BLOCK.transpose(order).ravel())


def test_a_program_takes_one_layout_and_gives_another_in_its_memory():
    function = jax.jit(lambda x: jnp.cumsum(x, 1) * 1j, out_shardings=ordered(2, 0, 1), donate_argnums=0)
    result = function(jax.device_put(BLOCK.astype(np.complex64), ordered(1, 2, 0)))
    assert result.format.layout.major_to_minor == (2, 0, 1)
    np.testing.assert_array_equal(result, np.cumsum(BLOCK, 1) * 1j)
    np.testing.assert_array_equal(result + 1, np.cumsum(BLOCK, 1) * 1j + 1)


def test_a_free_layout_makes_a_transpose_move_nothing():
    array = jax.device_put(BLOCK, ordered(1, 0, 2))
    compiled = (
        jax.jit(lambda x: x.transpose(2, 0, 1), out_shardings=Format(Layout.AUTO)).lower(array).compile()
    )
    assert compiled.output_formats.layout.major_to_minor == (2, 1, 0)
    assert compiled.memory_analysis().generated_code_size_in_bytes == 0
    np.testing.assert_array_equal(compiled(array), BLOCK.transpose(2, 0, 1))


@pytest.mark.parametrize("order", [(0, 1, 2), (1, 2, 0)])
def test_a_constraint_fixes_a_free_layout(order):
    result = jax.jit(lambda x: jax.lax.with_sharding_constraint(x.T, ordered(*order)))(BLOCK)
    assert result.format.layout.major_to_minor == order
    np.testing.assert_array_equal(result, BLOCK.T)


@pytest.mark.parametrize("layout", ["{0,0}", "{0}", "{0,2}", "{0,1,2}", "{a,b}", "{"])
def test_a_malformed_layout_is_refused(trivet, layout):
    program = f"""func.func @main(%x: tensor<2x3xf32> {{mhlo.layout_mode = "{layout}"}}) -> tensor<2x3xf32> {{
      return %x : tensor<2x3xf32> }}"""
    assert "must name each of 2 axes once" in trivet("explain", "-", stdin=program, status=1).stderr
