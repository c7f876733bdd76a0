"""What fusion, buffer assignment and the schedules must keep true, against NumPy."""

import os
import re
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from numpy.testing import assert_allclose, assert_array_equal

ON_OPENCL = os.environ.get("TRIVET_DEVICES", "cpu").startswith("opencl")


def counting(*shape, dtype=np.float32):
    return (np.arange(np.prod(shape)) * 7 % 23).reshape(shape).astype(dtype)


def test_loop_state_changes_all_at_once():
    def body(_, state):
        a, b, c, total = state
        return b, c, a, total + a.T

    x = counting(9, 9)
    got = jax.jit(lambda x: lax.fori_loop(0, 4, body, (x, x + 1, x * 2, x)))(x)
    for ours, theirs in zip(got, [x + 1, x * 2, x, x + (5 * x + 1).T], strict=True):
        assert_array_equal(ours, theirs)


def test_an_update_does_not_disturb_other_readers():
    def shift(x, i):
        x = x + 1
        old_row = x[2]
        updated = lax.dynamic_update_slice(x, x[:-1] * 2, (i, 0))
        return updated, old_row + updated[2], x.at[0].add(x[1])

    x = counting(5, 40)
    y = x + 1
    updated = np.vstack([y[:1], y[:-1] * 2])
    for ours, theirs in zip(
        jax.jit(shift)(x, 1), [updated, y[2] + updated[2], np.vstack([y[0] + y[1], y[1:]])], strict=True
    ):
        assert_array_equal(ours, theirs)


def test_donated_arguments_are_read_before_they_are_overwritten():
    a, b = counting(33, 33), counting(33, 33) + 1
    step = jax.jit(lambda a, b: (b, a.T + a @ b), donate_argnums=(0, 1))
    first, second = step(jnp.array(a), jnp.array(b))
    assert_array_equal(first, b)
    assert_array_equal(second, a.T + a @ b)


@pytest.mark.parametrize(
    ("shape", "axes"), [((300_007,), 0), ((5003, 37), 0), ((3, 70_001), 1), ((130, 5, 700), (0, 2))]
)
def test_long_reductions(shape, axes):
    x = counting(*shape)
    x.flat[x.size // 3] = 99
    first_axis = np.ravel(axes)[0]
    total, largest, place = jax.jit(lambda x: (x.sum(axes), x.max(axes), x.argmax(first_axis)))(x)
    assert_array_equal(total, x.sum(axes, np.float64))
    assert_array_equal(largest, x.max(axes))
    assert_array_equal(place, x.argmax(first_axis))


@pytest.mark.parametrize("shape", [(203, 7), (67, 29), (45, 128), (3, 1001), (70_001,)])
@pytest.mark.parametrize("dtype", [np.float32, np.int8, jnp.bfloat16])
def test_argmin_and_argmax_of_each_row(shape, dtype):
    rng = np.random.default_rng(0)
    x = rng.integers(-20, 20, shape).astype(np.float32)
    if dtype != np.int8:
        x[rng.random(shape) < 1 / shape[-1]] = np.nan
        x[rng.random(shape) < 1 / shape[-1]] = -np.inf
        x[0] = -np.inf
    find = jax.jit(lambda x: (x.argmax(-1), x.argmin(-1), x.max(-1), (x > 15).argmax(-1), x.argmin(0)))
    expected = x.argmax(-1), x.argmin(-1), x.max(-1), (x > 15).argmax(-1), x.argmin(0)
    for ours, theirs in zip(find(x.astype(dtype)), expected, strict=True):
        assert_array_equal(np.float32(ours), theirs)


@pytest.mark.parametrize("shape", [(300, 5), (131, 8), (3, 41, 13), (50, 24), (9, 127)])
def test_short_rows(shape):
    x, y = counting(*shape), counting(shape[-1])
    totals = jax.jit(
        lambda x, y: ((x * y).sum(-1) + 1, lax.reduce(x - y, np.float32(-3), lax.min, (x.ndim - 1,)))
    )
    assert_array_equal(totals(x, y), [x @ y + 1, np.minimum((x - y).min(-1), -3)])
    assert_array_equal(jax.jit(lambda x: x.sum(-1))(x), x.sum(-1))


@pytest.mark.parametrize("coordinates", [3, 17])
def test_distances_between_all_pairs(coordinates, plan_of):
    def pull(x, y):
        delta = x[:, :, None] - y[:, None]
        return (delta * (delta * delta).sum(-1, keepdims=True)).sum(2)

    x, y = counting(2, 90, coordinates, dtype=np.int32), counting(2, 71, coordinates, dtype=np.int32) // 2
    assert_array_equal(jax.jit(pull)(x, y), pull(x, y))
    assert "copy" in plan_of(pull, x, y)[1]


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_one_update_for_each_line(axis, plan_of):
    def spread(places, updates):
        _, pull_back = jax.vjp(
            lambda x: jnp.take_along_axis(x, places, axis, mode="fill"), jnp.zeros((4, 5, 6))
        )
        return pull_back(updates)[0]

    updates = counting(4, 5, 6).sum(axis, keepdims=True)
    places = counting(*updates.shape, dtype=np.int32) % 9  # some are out of bounds
    line = np.arange((4, 5, 6)[axis]).reshape([-1 if i == axis else 1 for i in range(3)])
    assert_array_equal(jax.jit(spread)(places, updates), (line == places) * updates)
    assert "scatter" not in plan_of(spread, places, updates)[1]


def test_a_reducer_that_is_not_commutative_keeps_the_order():
    x = counting(200_000, dtype=np.int32)
    x[150_001:] = 0
    last_nonzero = jax.jit(lambda x: lax.reduce(x, np.int32(0), lambda a, b: lax.select(b != 0, b, a), (0,)))
    assert last_nonzero(x) == x[np.flatnonzero(x)[-1]]


def test_a_reducer_with_a_branch():
    def farther_from_ten(a, b):
        return lax.cond(abs(a - 10) >= abs(b - 10), lambda: a, lambda: b)

    x = counting(9, 12, dtype=np.int32)
    got = jax.jit(lambda x: lax.reduce(x, np.int32(10), farther_from_ten, (0,)))(x)
    assert_array_equal(got, x[np.abs(x - 10).argmax(0), np.arange(12)])


@pytest.mark.skipif(ON_OPENCL, reason="devices may refuse so large an allocation")
def test_more_elements_than_32_bits_can_count():
    rows, columns = 2**15 + 3, 2**16

    def use(x, row):
        x = x.at[row, -1].set(255)
        flat = x.reshape(-1)
        return (
            x.sum(1, np.uint32),
            flat[-3:],
            x[::-1, 5],
            jnp.argmax(flat),
            flat[row * columns + jnp.arange(3)],
        )

    with jax.enable_x64(True):
        x = jax.jit(
            lambda: (lax.iota(np.int64, rows * columns) >> 16).astype(np.uint8).reshape(rows, columns) & 127
        )()
        sums, end, column, largest, picked = jax.jit(use)(x, rows - 1)
    values = np.arange(rows) & 127
    assert_array_equal(sums, values * columns + (np.arange(rows) == rows - 1) * (255 - values[-1]))
    assert_array_equal(end, [values[-1], values[-1], 255])
    assert_array_equal(column, values[::-1])
    assert int(largest) == rows * columns - 1
    assert_array_equal(picked, [values[-1]] * 3)


def test_an_initial_value_counts_once():
    x = counting(100_000, dtype=np.int32)
    assert jax.jit(lambda x, first: lax.reduce(x, first, lax.add, (0,)))(x, np.int32(5)) == x.sum() + 5


@pytest.mark.parametrize("k", [1, 7, 200])
def test_top_k_keeps_ties_in_order(k):
    x = np.vstack([counting(3, 300), np.arange(300, dtype=np.float32)])
    values, places = jax.jit(lambda x: lax.top_k(x, k))(x)
    assert_array_equal(places, np.argsort(-x, kind="stable")[:, :k])
    assert_array_equal(values, -np.sort(-x)[:, :k])


def test_parts_of_a_sorted_array():
    x = counting(4, 300)
    early, late = jax.jit(lambda x: (jnp.sort(x)[1:, 2:9:3], jnp.sort(-x)[:, -1]))(x)
    assert_array_equal(early, np.sort(x)[1:, 2:9:3])
    assert_array_equal(late, np.sort(-x)[:, -1])


def test_tiled_transposes():
    x, y = counting(3, 96, 160), counting(3, 160, 96)
    assert_array_equal(jax.jit(lambda x, y: x + y.swapaxes(1, 2))(x, y), x + y.swapaxes(1, 2))


def test_indices_that_index_no_axis():
    def use(x, nowhere):
        whole = lax.gather(x, nowhere, lax.GatherDimensionNumbers((1,), (), ()), x.shape)
        return lax.scatter_add(x, nowhere, whole, lax.ScatterDimensionNumbers((1,), (), ()))

    assert_array_equal(jax.jit(use)(counting(5), np.zeros((2, 0), np.int32)), 3 * counting(5))


def test_more_arrays_than_a_kernel_can_take():
    parts = [counting(3, 5) + i for i in range(150)]
    stacked, total = jax.jit(lambda *parts: (jnp.stack(parts), sum(parts)))(*parts)
    assert_array_equal(stacked, parts)
    assert_array_equal(total, sum(parts))


def test_a_very_long_chain():
    def chain(x, xp):
        for i in range(1500):
            x = xp.flip(x) if i % 5 == 0 else x * 3 + (x >> 4)
        return x

    x = counting(20, dtype=np.int32)
    assert_array_equal(jax.jit(lambda x: chain(x, jnp))(x), chain(x, np))


def test_the_maximum_equals_itself_in_every_kernel():
    x = np.random.default_rng(0).standard_normal((50, 37)).astype(np.float32)
    slope = jax.jit(jax.grad(lambda x: jnp.max(jnp.tanh(x) * 0.3 + x, axis=1).sum()))(x)
    assert_allclose(slope, (x == x.max(1, keepdims=True)) * (1.3 - 0.3 * np.tanh(x) ** 2), rtol=1e-5)


def test_a_layer_is_one_kernel(plan_of):
    _, steps = plan_of(
        lambda x, w, b: jax.nn.gelu(x @ w.T + b), counting(64, 48), counting(80, 48), counting(80)
    )
    assert len(steps.strip().splitlines()) == 1


def test_a_loop_updates_its_array_in_place(plan_of):
    def fill(out):
        return lax.fori_loop(1, 1000, lambda i, out: out.at[i].set(out[i - 1] * 2 + 1), out)

    memory, steps = plan_of(fill, counting(1000, 4096), donate_argnums=0)
    assert int(re.search(r"temporaries (\d+)", memory).group(1)) < 100_000
    assert "copy 16384000" not in steps


def test_temporaries_share_memory(plan_of):
    def chain(x):
        for _ in range(20):
            x = jnp.tanh(x @ x)
        return x

    memory, _ = plan_of(chain, counting(256, 256))
    assert int(re.search(r"temporaries (\d+)", memory).group(1)) < 3 * 256 * 256 * 4


def test_an_unsupported_op_names_itself_and_the_line():
    call = jax.ffi.ffi_call("no_such_target", jax.ShapeDtypeStruct((2,), np.float32))
    with pytest.raises(
        jax.errors.JaxRuntimeError, match=r"test_compiler.py:\d+.*custom_call.*no_such_target"
    ):
        jax.jit(lambda x: call(x))(counting(2))
    assert_array_equal(jnp.ones(2) + 1, [2, 2])


TRAINING_STEP = """
import hashlib, jax, jax.numpy as jnp, numpy as np
rng = np.random.default_rng(0)
x, w = rng.standard_normal((2050, 300), np.float32), rng.standard_normal((300, 70), np.float32)
rows = rng.integers(0, 9, 2050)
loss = lambda w: jax.ops.segment_sum(jax.nn.softmax(x @ w) * x.var(0)[:70], rows, 9).std()
print(hashlib.sha256(np.asarray(jax.jit(jax.grad(loss))(w))).hexdigest())
"""


@pytest.mark.skipif(ON_OPENCL, reason="the driver owns the threads")
def test_results_do_not_depend_on_the_thread_count(run):
    assert len({run(sys.executable, "-c", TRAINING_STEP, TRIVET_THREADS=n).stdout for n in (1, 2, 7)}) == 1
