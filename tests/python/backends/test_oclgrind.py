"""Every kind of GPU-schedule kernel on Oclgrind: right, with no race, stray access or divergent barrier.

The simulator runs some million instructions a second, so keep each case just large enough to reach its path.
"""

from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
import oclgrind
import pytest
from conftest import runs_once
from jax import lax

pytestmark = [runs_once, oclgrind.is_installed]


def floats(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def indices(limit, *shape):
    return np.random.default_rng(shape).integers(0, limit, shape, np.int32)


def convolve(image, kernel):
    return lax.conv_general_dilated(image, kernel, (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC"))


def causal_loss(x):
    return jnp.sin(jax.nn.dot_product_attention(x, x, x, is_causal=True)).sum()


def halve_until_small(x):
    return lax.while_loop(lambda v: jnp.abs(v).max() > 0.1, lambda v: v / 2, x)


def last_positive(x):
    return lax.reduce(x, np.float32(0), lambda a, b: jnp.where(b > 0, b, a), [1])


def branching_steps(x):
    return lax.fori_loop(0, 4, lambda i, v: lax.cond(i % 2 == 0, lambda v: v / v.max(), jnp.flip, v), x)


def attend(x, rows):
    """Its work-groups are smaller than a reduction's, so a loop with both is not one kernel."""
    return jax.nn.softmax(x[None, :8] @ rows[:, :8].T) @ rows[:, 8:16]


def launched_scan(x, rows):
    """The norm is the product's prologue, and the outputs are stored during the next iteration."""

    def step(x, shift):
        hidden = rows @ jax.nn.standardize(x)[:64] / 8 + shift
        x = rows @ hidden[:64] / 8 + attend(hidden, rows)[0, 0]
        return x, x[:9]

    return lax.scan(step, x, x[:4])


def launched_while(x, rows):
    return lax.while_loop(
        lambda s: s[0].sum() < 99, lambda s: (s[0] + 1, attend(s[1][0], rows)), (0 * x, x[None, :8])
    )


# A function and its arguments.
CASES = {
    "map": (lambda x, y: jnp.tanh(x) * y + jnp.sin(x), floats(37, 19), floats(19)),
    "pad_and_concatenate": (lambda x, y: jnp.concatenate([jnp.pad(x, 1), y]), floats(17, 19), floats(3, 21)),
    "heavy_borders": (lambda x: jnp.hstack([jnp.sin(jnp.tan(x)), jnp.cos(jnp.sin(x))]), floats(30, 41)),
    "narrow_types": (lambda x: (x.astype(jnp.bfloat16) * 2 > 1).astype(jnp.int8), floats(301)),
    "transpose": (lambda x: x.T + 1, floats(70, 45)),
    "gather": (lambda x, i: x[i], floats(50, 7), indices(50, 90)),
    "update": (lambda x, i: lax.dynamic_update_slice(x, -x[:5, :6], (i, i)), floats(20, 21), indices(30)),
    "sum_of_all": (jnp.sum, floats(9001)),
    "sum_of_rows": (lambda x: x.sum(1), floats(9, 531)),
    "sum_of_columns": (lambda x: x.sum(0), floats(531, 9)),
    "sum_of_transposed_axes": (lambda x: x.transpose(2, 0, 1).sum((0, 2)), floats(3, 20, 30)),
    "ordered_reduction": (last_positive, floats(3, 500)),
    "argmax": (lambda x: x.argmax(1), floats(5, 333)),
    "softmax": (jax.nn.softmax, floats(7, 300)),
    "softmax_of_short_rows": (jax.nn.log_softmax, floats(90, 10)),
    "softmax_beyond_scratch": (jax.nn.softmax, floats(2, 2100)),
    "norm_gradient": (jax.grad(lambda x: jnp.sin(jax.nn.standardize(x)).sum()), floats(12, 70)),
    "tiled_matmuls": (lambda q, k: jax.nn.standardize(q @ k.mT) @ k, floats(4, 96, 4), floats(4, 32, 4)),
    "attention": (jax.grad(causal_loss), floats(67, 1, 3)),
    "side_by_side": (lambda a, b: (a @ b, b.sum(0), jnp.sin(a[0]), a.T), floats(30, 33), floats(33, 20)),
    "pooling": (lambda x: lax.reduce_window(x, -np.inf, lax.max, (3, 3), (2, 2), "SAME"), floats(21, 23)),
    "matmul": (lambda a, b: jax.nn.relu(a @ b), floats(70, 33), floats(33, 67)),
    "batched_matmul": (lambda a, b: a @ b.mT, floats(3, 17, 20), floats(3, 18, 20)),
    "ragged_dot": (
        jax.grad(lambda x, w, sizes: jnp.square(lax.ragged_dot(x, w, sizes)).sum(), (0, 1)),
        *(floats(21, 26), floats(3, 26, 9), np.int32([6, 0, 13])),
    ),
    "vector_times_matrix": (jnp.matmul, floats(150), floats(150, 40)),
    "matrix_times_vector": (jnp.matmul, floats(33, 270), floats(270)),
    "convolution": (convolve, floats(2, 9, 9, 3), floats(3, 3, 3, 10)),
    "scan": (lambda x: jnp.cumsum(x, 1), floats(2, 1100)),
    "reverse_scan": (lambda x: lax.cummax(x, 0, reverse=True), floats(300, 5)),
    "short_scans": (lambda x: jnp.cumsum(x, 1), floats(300, 5)),
    "wide_scatter": (lambda x, i: x.at[i].add(x[:20]), floats(700, 9), indices(30, 20)),
    "unique_scatter": (lambda x: x.at[np.arange(99) * 7 % 300].set(x[:99], unique_indices=True), floats(300)),
    "scatter": (lambda x, i: jnp.zeros((13, 5)).at[i].add(x), floats(300, 5), indices(15, 300)),
    "sort": (jnp.argsort, floats(2, 300)),
    "top_k": (lambda x: lax.top_k(x, 5), floats(3, 400)),
    "short_sorts": (lambda x, i: lax.sort((i, x), num_keys=2), floats(30, 11), indices(3, 30, 11)),
    "long_sort": (jnp.sort, floats(4200)),
    "long_top_k": (lambda x: lax.top_k(x, 5), floats(2, 4500)),
    "small_solves": (jnp.linalg.solve, floats(7, 5, 5) + 5 * np.eye(5, dtype="f")[::-1], floats(7, 5, 2)),
    "solve": (jnp.linalg.solve, floats(66, 66) + 20 * np.eye(66, dtype="f")[::-1], floats(66, 1)),
    "cholesky": (jnp.linalg.cholesky, floats(3, 12, 12) + 20 * np.eye(12, dtype="f")),
    "top_k_in_rounds": (lambda x: lax.top_k(x, 100), floats(5000)),
    "fft": (lambda x: jnp.abs(jnp.fft.fft(x)), floats(2, 128)),
    "real_fft": (lambda x: jnp.fft.irfft2(jnp.fft.rfft2(x) ** 2), floats(3, 10, 24)),
    "long_fft": (lambda x: jnp.fft.ifft(x).imag, floats(1536)),
    "random_bits": (lambda seed: jax.random.bits(jax.random.key(seed), (301,)), indices(99)),
    "counted_loop": (lambda x: lax.fori_loop(0, 5, lambda _, v: jnp.roll(v, 1) / v.max(), x), floats(70)),
    "branch_in_a_loop": (branching_steps, floats(70)),
    "host_call": (lambda x: jnp.linalg.eigvalsh(x) + 1, floats(2, 40, 40)),
    "open_loop": (halve_until_small, floats(70)),
    "launched_scan": (launched_scan, floats(480), floats(480, 64)),
    "launched_while": (launched_while, floats(64), floats(200, 16)),
    "branch": (lambda x: lax.cond(x[0] > 0, jnp.exp, jnp.flip, x), floats(70)),
}


@cache
def answers_of(name):
    function, *arguments = CASES[name]
    with jax.default_device(jax.devices("cpu")[0]):
        return jax.tree.leaves(jax.jit(function)(*arguments))


@pytest.mark.parametrize("limits", oclgrind.LIMITS)
@pytest.mark.parametrize("name", CASES)
def test_kernels_are_clean_and_right(name, limits, tmp_path):
    function, *arguments = CASES[name]
    simulation = oclgrind.simulate(function, arguments, tmp_path, limits)
    assert not simulation.findings, simulation.findings
    for got, want in zip(simulation.results, answers_of(name), strict=True):
        tolerance = 1e-5 * np.abs(want).max() if want.dtype == np.float32 else 0
        np.testing.assert_allclose(got, want, rtol=0, atol=tolerance)


# Each macro plants one fault in a kernel that is clean without it.
@pytest.mark.parametrize(
    ("name", "macro", "finding"),
    [
        ("map", "if(x)=", "Invalid read"),
        ("transpose", "barrier(x)=", "data race"),
        ("transpose", "barrier(x)=if(get_local_id(0))barrier(x)", "divergence"),
    ],
)
def test_planted_faults_are_found(name, macro, finding, tmp_path):
    function, *arguments = CASES[name]
    simulation = oclgrind.simulate(function, arguments, tmp_path, build_options=f"-D{macro}")
    assert finding in simulation.findings


# A function, its arguments, and the most elements that it may load from global memory for each result.
# Without tiles the matmul would load 256 and the convolution 144.
REUSE = {
    "matmul": (jnp.matmul, floats(128, 128), floats(128, 128), 5),
    "convolution": (convolve, floats(1, 16, 16, 8), floats(3, 3, 8, 32), 8),
    "transpose": (jnp.transpose, floats(128, 128), 1),
}


@pytest.mark.parametrize("name", REUSE)
def test_tiles_reuse_what_they_load(name, tmp_path):
    function, *arguments, most_loads = REUSE[name]
    simulation = oclgrind.simulate(function, arguments, tmp_path, inst_counts="1", data_races="0")
    assert not simulation.findings, simulation.findings
    traffic, result_bytes = simulation.traffic(), simulation.results[0].nbytes
    print({access: size / result_bytes for access, size in traffic.items()})
    assert 0 < traffic["load global"] <= most_loads * result_bytes
    assert traffic["load local"] >= result_bytes
