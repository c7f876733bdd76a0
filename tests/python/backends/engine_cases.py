"""Programs for the matrix engines, with their answers in f64. Run it to check some on the first device:

    python engine_cases.py matmuls attention

Matmuls take integers whose sums are exact, so that any wrong element shows.
"""

import sys

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

BF16, F16, F32, I8 = jnp.bfloat16, jnp.float16, jnp.float32, jnp.int8


def integers(seed, shape, dtype, most=9):
    return np.random.default_rng(seed).integers(-most, most + 1, shape).astype(dtype)


def wide(*arrays):
    return [np.asarray(array, np.float64) for array in arrays]


def einsum(formula, lhs, rhs):
    sums = jnp.int32 if lhs.dtype == I8 else F32
    got = jax.jit(lambda a, b: jnp.einsum(formula, a, b, preferred_element_type=sums))(lhs, rhs)
    np.testing.assert_array_equal(got, np.einsum(formula, *wide(lhs, rhs)), err_msg=f"{formula} {lhs.dtype}")


def matmuls():
    """Each type, both orders of both operands, and sizes that are no multiple of any vector."""
    einsum("mk,kn->mn", integers(0, (48, 328), BF16), integers(1, (328, 80), BF16))
    einsum("bkm,bnk->bmn", integers(2, (2, 70, 40), F16), integers(3, (2, 37, 70), F16))
    einsum("mk,kn->mn", integers(4, (33, 176), I8, 127), integers(5, (176, 48), I8, 127))
    einsum("mk,kn->mn", integers(6, (36, 100), F32, 200), integers(7, (100, 29), F32, 200))


def fusions():
    """A widened operand and an epilogue; a convolution; and split-K."""
    x, w, bias = integers(0, (40, 96), BF16), integers(1, (96, 56), I8, 127), integers(2, (56,), F32)
    layer = jax.jit(
        lambda x, w, b: jnp.maximum(jnp.dot(x, w.astype(BF16), preferred_element_type=F32) + b, 0)
    )
    np.testing.assert_array_equal(layer(x, w, bias), np.maximum(np.dot(*wide(x, w)) + bias, 0))

    image, kernel = integers(3, (2, 9, 8, 24), BF16), integers(4, (3, 3, 24, 20), BF16)
    options = dict(dimension_numbers=("NHWC", "HWIO", "NHWC"), preferred_element_type=F32)
    got = jax.jit(lambda *a: lax.conv_general_dilated(*a, (1, 1), "VALID", **options))(image, kernel)
    windows = np.lib.stride_tricks.sliding_window_view(*wide(image), (3, 3), (1, 2))
    np.testing.assert_array_equal(got, np.einsum("nhwcij,ijco->nhwo", windows, *wide(kernel)))

    einsum("km,kn->mn", integers(5, (2304, 16), BF16), integers(6, (2304, 24), BF16))


def groups():
    """A ragged dot and its gradient for the weights, with an empty group."""
    x, w, dy = (
        integers(0, (150, 40), BF16, 2),
        integers(1, (4, 40, 48), BF16, 2),
        integers(2, (150, 48), BF16, 1),
    )
    sizes = np.array([37, 0, 70, 43], np.int32)

    def both(x, w, dy, sizes):
        y, pull_back = jax.vjp(lambda w: lax.ragged_dot(x, w, sizes), w)
        return y, *pull_back(dy)

    y, dw = jax.jit(both)(x, w, dy, sizes)
    is_in = np.repeat(np.eye(4), sizes, axis=0)
    np.testing.assert_array_equal(*wide(y), np.einsum("mg,mk,gkn->mn", is_in, *wide(x, w)))
    np.testing.assert_array_equal(*wide(dw), np.einsum("mg,mk,mn->gkn", is_in, *wide(x, dy)))


def loop():
    """A recurrence, whose steps a GPU fuses into one work-group."""
    state, w, inputs = (
        integers(0, (16, 64), BF16, 2),
        integers(1, (64, 64), BF16, 1),
        integers(2, (5, 16, 64), F32),
    )

    def step(state, x):
        return jnp.clip(jnp.dot(state, w, preferred_element_type=F32) + x, -3, 3).astype(BF16), None

    got, _ = jax.jit(lambda *a: lax.scan(step, *a))(state, inputs)
    for x in inputs:
        state = np.clip(np.dot(*wide(state, w)) + x, -3, 3)
    np.testing.assert_array_equal(*wide(got), state)


def tf32():
    """The default precision rounds f32 operands to nearest, and the highest does not round them."""
    x = np.random.default_rng(0).standard_normal((32, 32)).astype(F32)
    x[0, 0], x[1, 0], x[2, 0] = np.inf, *np.array([0x7FFFFFFF, 0x7F800001], np.uint32).view(F32)
    identity = np.eye(32, dtype=F32)
    default, highest = jax.jit(lambda a, b: (a @ b, jnp.dot(a, b, precision="highest")))(x, identity)
    np.testing.assert_array_equal(highest[3:], x[3:])
    np.testing.assert_array_equal(default[3:], ((x[3:].view(np.uint32) + 0x1000) & 0xFFFFE000).view(F32))
    np.testing.assert_array_equal(default[:3, 0], [np.inf, np.nan, np.nan])


def attend(q, k, v, weights=None, precision=None):
    """Causal, with the last query on the last key. `weights` is their type, by default that of `v`."""
    options = dict(precision=precision, preferred_element_type=F32)
    scores = jnp.einsum("hqd,hkd->hqk", q, k, **options) / 8
    scores = jnp.where(jnp.tri(q.shape[1], k.shape[1], k.shape[1] - q.shape[1], bool), scores, -1e30)
    return jnp.einsum("hqk,hkd->hqd", jax.nn.softmax(scores).astype(weights or v.dtype), v, **options)


def normals(dtype, *shapes):
    return [np.random.default_rng(i).standard_normal(shape).astype(dtype) for i, shape in enumerate(shapes)]


def softmax_in_f64(q, k, scale, is_visible):
    weights = np.exp(np.einsum("hqd,hkd->hqk", q, k) * scale) * is_visible
    return weights / weights.sum(-1, keepdims=True)


def check_attention(dtype, rows, keys, depth, width, bits):
    """Each weight is within 2^-bits, and so a result within that of the weighted magnitudes."""
    operands = normals(dtype, (2, rows, depth), (2, keys, depth), (2, keys, width))
    got = jax.jit(attend)(*operands)
    q, k, v = wide(*operands)
    weights = softmax_in_f64(q, k, 1 / 8, np.tri(rows, keys, keys - rows))
    np.testing.assert_array_less(abs(got - weights @ v), 2.0**-bits * (weights @ abs(v)))


def attention():
    check_attention(BF16, 70, 150, 40, 24, bits=8)


def other_attention():
    """f16; tf32, whose keys are reordered; parts of the keys; and slices of a wide head."""
    check_attention(F16, 64, 64, 16, 16, bits=11)
    check_attention(F32, 33, 70, 16, 21, bits=8)
    check_attention(BF16, 16, 600, 16, 16, bits=8)
    check_attention(BF16, 20, 64, 16, 392, bits=8)


def attention_gradient():
    *operands, dy = normals(BF16, *[(2, 72, 24)] * 4)

    def heads_first(*qkv):
        return jax.nn.dot_product_attention(*(x.swapaxes(0, 1) for x in qkv), is_causal=True).swapaxes(0, 1)

    got = jax.jit(lambda dy, *a: jax.vjp(heads_first, *a)[1](dy))(dy, *operands)
    q, k, v, dy = wide(*operands, dy)
    weights = softmax_in_f64(q, k, 24**-0.5, np.tri(72))
    d_weights = dy @ v.mT
    d_scores = weights * (d_weights - (weights * d_weights).sum(-1, keepdims=True)) * 24**-0.5
    for found, expected in zip(wide(*got), [d_scores @ k, d_scores.mT @ q, weights.mT @ dy], strict=True):
        np.testing.assert_allclose(found, expected, rtol=0, atol=2**-7 * abs(expected).max())


if __name__ == "__main__":
    for name in sys.argv[1:]:
        globals()[name]()
