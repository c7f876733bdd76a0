"""A ragged dot stays a grouped matmul on each device."""

import jax
import numpy as np
import pytest
from jax import lax
from meshes import check, digits, mesh_of, on

on_opencl = getattr(jax.devices()[0], "backend", "") == "opencl"
pytestmark = [pytest.mark.skipif(on_opencl, reason="it fuses small launches"), pytest.mark.spmd]


@pytest.mark.parametrize(
    ("rows", "weights"),
    [(("x",), ()), ((), ("x",)), ((None, "y"), ("x", "y")), (("x",), (None, None, "y")), (("x",), ("x",))],
)
def test_with_gradients(rows, weights):
    def run(x, w, sizes):
        return jax.value_and_grad(lambda x, w: lax.ragged_dot(x, w, sizes)[:, ::2].sum(), (0, 1))(x, w)

    mesh = mesh_of(4, 2)
    x, w = jax.device_put((digits(40, 16), digits(4, 16, 24)), (on(mesh, *rows), on(mesh, *weights)))
    text = check(run, x, w, np.array([7, 0, 22, 9], np.int32)).as_text()
    assert "grouped_matmul" in text and "segment_matmul" in text


@pytest.mark.parametrize(("rows", "weights"), [(("x",), ()), ((), ("x",)), ((None, "x"), (None, "x"))])
def test_with_padded_shards(rows, weights):
    def run(x, w, sizes):
        x, w = lax.with_sharding_constraint((x, w), (on(mesh, *rows), on(mesh, *weights)))
        y, pull_back = jax.vjp(lambda x, w: lax.ragged_dot(x, w, sizes), x, w)
        return y, pull_back(y)

    mesh = mesh_of(4)
    x, w, sizes = digits(21, 6), digits(5, 6, 7), np.array([3, 0, 9, 2, 7], np.int32)
    y, (dx, dw) = jax.jit(run)(x, w, sizes)
    choices = np.repeat(np.eye(5), sizes, 0)
    np.testing.assert_array_equal(y, np.einsum("ig,ik,gkn->in", choices, x, w))
    np.testing.assert_array_equal(dx, np.einsum("ig,in,gkn->ik", choices, y, w))
    np.testing.assert_array_equal(dw, np.einsum("ig,ik,in->gkn", choices, x, y))
