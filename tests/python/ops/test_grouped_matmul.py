"""Ragged dots and gathered experts, against a loop over the groups in NumPy's f64."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

pytestmark = [pytest.mark.gpu_schedule, pytest.mark.newest_jax]

on_opencl = getattr(jax.devices()[0], "backend", "") == "opencl"
on_cpu = pytest.mark.skipif(on_opencl, reason="slow to compile")


def cpu_only(*values):
    return pytest.param(*values, marks=on_cpu)


def digits(*shape, seed=0):
    """Their sums are exact in any order."""
    return np.random.default_rng([seed, *shape]).integers(-6, 7, shape).astype(np.float32)


def divisions(rows, groups):
    """Even, skewed, with empty groups, with rows left over, with no rows, and with more than there are."""
    random = np.random.default_rng(rows)
    yield random.multinomial(rows, np.full(groups, 1 / groups))
    yield random.multinomial(rows, random.dirichlet(np.full(groups, 0.2)))
    yield np.eye(groups, dtype=int)[groups // 2] * rows
    yield random.multinomial(rows // 2, np.full(groups, 1 / groups))
    yield np.zeros(groups, int)
    yield np.full(groups, rows // 2 + 1)


def spans(sizes):
    ends = np.cumsum(sizes)
    return list(map(slice, ends - sizes, ends))


def ragged_rows(x, w, sizes):
    result = np.zeros((len(x), w.shape[-1]))
    for span, matrix in zip(spans(sizes), w, strict=True):
        result[span] = x[span].astype(float) @ matrix.astype(float)
    return result


def ragged_terms(x, y, sizes):
    return np.stack([x[span].astype(float).T @ y[span].astype(float) for span in spans(sizes)])


def numbers(summed, batch, ragged, group=()):
    return lax.RaggedDotDimensionNumbers((summed, batch), [ragged], list(group))


def with_gradients(function):
    def run(x, w, choice, cotangent):
        result, pull_back = jax.vjp(lambda x, w: function(x, w, choice), x, w)
        return result, *pull_back(cotangent)

    return jax.jit(run)


@pytest.mark.parametrize(
    ("rows", "k", "n", "groups"),
    [
        (150, 40, 50, 4),
        (5, 3, 2, 3),
        cpu_only(2, 300, 270, 6),
        cpu_only(1, 1, 1, 2),
        cpu_only(20, 600, 130, 8),
        cpu_only(1300, 70, 5, 2),
    ],
)
def test_ragged_dot_and_its_gradients_read_only_their_own_groups(rows, k, n, groups):
    run = with_gradients(lax.ragged_dot)
    for sizes in divisions(rows, groups):
        x, w, dy = digits(rows, k), digits(groups, k, n), digits(rows, n, seed=1)
        x[sizes.sum() :] = dy[sizes.sum() :] = np.nan
        w[[not len(x[span]) for span in spans(sizes)]] = np.nan
        y, dx, dw = run(x, w, sizes.astype(np.int32), dy)
        np.testing.assert_array_equal(y, ragged_rows(x, w, sizes))
        np.testing.assert_array_equal(dx, ragged_rows(dy, w.swapaxes(1, 2), sizes))
        np.testing.assert_array_equal(dw, ragged_terms(x, dy, sizes))


def test_transposed_operands_whose_groups_start_within_a_vector():
    x, w, dy = digits(152, 40), digits(4, 40, 48), digits(152, 48)
    sizes = np.array([37, 0, 70, 45], np.int32)

    def both(x, w, dy, sizes):
        y, pull_back = jax.vjp(lambda w: lax.ragged_dot(x.T, w, sizes), w)
        return y, *pull_back(dy.T)

    y, dw = jax.jit(both)(x.T.copy(), w, dy.T.copy(), sizes)
    np.testing.assert_array_equal(y, ragged_rows(x, w, sizes))
    np.testing.assert_array_equal(dw, ragged_terms(x, dy, sizes))


@on_cpu
@pytest.mark.parametrize(("dtype", "wide"), [(jnp.bfloat16, np.float32), (np.int8, np.int32)])
def test_narrow_operands_with_an_epilogue(dtype, wide):
    x, w, sizes = digits(70, 48), digits(3, 48, 40), np.array([30, 0, 33], np.uint8)
    result = jax.jit(lambda x, w, s: lax.ragged_dot(x, w, s, preferred_element_type=wide) * 2 + 1)(
        x.astype(dtype), w.astype(dtype), sizes
    )
    np.testing.assert_array_equal(result, ragged_rows(x, w, sizes) * 2 + 1)


@on_cpu
def test_complex_operands():
    x, w = digits(9, 8) + 1j * digits(9, 8, seed=1), digits(3, 8, 5) + 1j * digits(3, 8, 5, seed=1)
    result = jax.jit(lax.ragged_dot)(x, w, np.array([4, 0, 5], np.int32))
    np.testing.assert_array_equal(result, np.concatenate([x[:4] @ w[0], x[4:] @ w[2]]))


@on_cpu
def test_vmap_with_gradients():
    x, w, dy = digits(3, 30, 20), digits(3, 4, 20, 17), digits(3, 30, 17)
    sizes = np.array([[5, 0, 20, 2], [30, 0, 0, 0], [1, 2, 3, 24]], np.int32)
    w[sizes == 0] = np.nan
    y, dx, dw = with_gradients(jax.vmap(lax.ragged_dot))(x, w, sizes, dy)
    np.testing.assert_array_equal(y, list(map(ragged_rows, x, w, sizes)))
    np.testing.assert_array_equal(dx, list(map(ragged_rows, dy, w.swapaxes(2, 3), sizes)))
    np.testing.assert_array_equal(dw, list(map(ragged_terms, x, dy, sizes)))


@on_cpu
def test_further_axes_in_any_order():
    """The LHS is [k, outer rows, ragged rows, inner rows], and the RHS [n, k, groups]."""
    x, w = digits(6, 2, 10, 3), digits(7, 6, 4)
    sizes = np.array([[3, 0, 2, 4], [0, 0, 1, 9]], np.int32)
    w[:, :, 1] = np.nan
    result = lax.ragged_dot_general(x, w, sizes, numbers(([0], [1]), ([], []), 2, [2]))
    wanted = [
        ragged_rows(x[:, i].reshape(6, 30).T, w.T, 3 * sizes[i]).reshape(10, 3, 7) for i in range(len(sizes))
    ]
    np.testing.assert_array_equal(result, wanted)


@on_cpu
def test_a_ragged_contraction_over_several_axes():
    x, y = digits(5, 2, 10), digits(2, 10, 7)
    sizes = np.array([[3, 0, 6], [0, 0, 9]], np.int32)
    x[:, :, 9] = np.nan
    result = lax.ragged_dot_general(x, y, sizes, numbers(([1, 2], [0, 1]), ([], []), 2))
    np.testing.assert_array_equal(result, sum(ragged_terms(x[:, i].T, y[i], sizes[i]) for i in range(2)))


@on_cpu
def test_a_ragged_batch_is_a_batch():
    x, y = digits(4, 5, 6), digits(4, 6, 7)
    result = lax.ragged_dot_general(x, y, np.array([1, 3], np.int32), numbers(([2], [1]), ([0], [0]), 0))
    np.testing.assert_array_equal(result, x @ y)


@on_cpu
def test_ranges_that_may_overlap_are_all_summed():
    def masked(x, w, starts, sizes):
        rows = lax.broadcasted_iota(np.int32, (len(w), *x.shape), 1)
        inside = (starts[:, None, None] <= rows) & (rows < jnp.cumsum(sizes)[:, None, None])
        return jnp.einsum("gik,gkn->in", jnp.where(inside, x, 0), w)

    x, w = digits(8, 4), digits(2, 4, 5)
    result = jax.jit(masked)(x, w, np.array([0, 0], np.int32), np.array([8, 0], np.int32))
    np.testing.assert_array_equal(result, x @ w.sum(0))


@on_cpu
def test_an_exported_program_of_any_length():
    x, w, sizes = digits(21, 8), digits(3, 8, 9), np.array([10, 0, 9], np.int32)
    w[1] = np.nan
    rows = jax.ShapeDtypeStruct(jax.export.symbolic_shape("rows, 8"), x.dtype)
    exported = jax.export.export(jax.jit(lax.ragged_dot))(rows, w, sizes)
    np.testing.assert_array_equal(exported.call(x, w, sizes), ragged_rows(x, w, sizes))


@pytest.mark.parametrize("tokens", [cpu_only(1), 40])
def test_gathered_experts_and_their_gradients(tokens, plan_of):
    x, w, dy = digits(tokens, 60), digits(6, 60, 70), digits(tokens, 2, 70)
    ids = np.random.default_rng(0).integers(-6, 6, (tokens, 2), np.int32)
    run = with_gradients(lambda x, w, ids: jnp.einsum("tk,tekn->ten", x, w[ids]))
    y, dx, dw = run(x, w, ids, dy)
    np.testing.assert_array_equal(y, np.einsum("tk,tekn->ten", x, w[ids]))
    np.testing.assert_array_equal(dx, np.einsum("ten,tekn->tk", dy, w[ids]))
    wanted = np.zeros(w.shape)
    np.add.at(wanted, ids, np.einsum("tk,ten->tekn", x, dy))
    np.testing.assert_array_equal(dw, wanted)
    if not on_opencl:  # which fuses small launches
        plan = plan_of(run, x, w, ids, dy)[0]
        assert "grouped_matmul" in plan and ("segment_matmul" in plan) == (tokens > 1)


@on_cpu
@pytest.mark.parametrize("mode", ["clip", "fill"])
def test_experts_that_are_out_of_range(mode):
    x, w, ids = digits(5, 3, 64), digits(64, 4, 64), np.array([1, 9, 3, 1, 4], np.int32)
    dy = digits(5, 3, 64, seed=1)
    run = with_gradients(lambda x, w, ids: jnp.einsum("tsk,ntk->tsn", x, jnp.take(w, ids, 1, mode=mode)))
    y, _, dw = run(x, w, ids, dy)
    is_used = (ids < 4) | (mode == "clip")
    wanted = np.einsum("tsk,ntk->tsn", x, w[:, ids.clip(0, 3)])
    np.testing.assert_array_equal(y, np.where(is_used[:, None, None], wanted, np.nan))
    choices = np.eye(4)[ids.clip(0, 3)] * is_used[:, None]
    np.testing.assert_array_equal(dw, np.einsum("tsk,tsn,tg->ngk", x, dy, choices))


@on_cpu
@pytest.mark.parametrize(
    ("own", "wide"), [(np.int8, np.int32), (np.int8, np.float32), (np.float32, np.float64)]
)
def test_outer_products_that_are_scattered_into_a_wider_type(own, wide):
    x, ids = (5 * digits(20, 32)).astype(own), np.arange(20) % 3
    totals = (digits(3, 32, 32).astype(float) + 0.5 + 2.0**-40).astype(wide)
    with jax.enable_x64():
        add = jax.jit(lambda totals, x: totals.at[ids].add(jnp.einsum("ti,tj->tij", x, x).astype(wide)))
        result = add(totals, x)
    wanted = totals.copy()
    np.add.at(wanted, ids, np.einsum("ti,tj->tij", x, x).astype(wide))
    np.testing.assert_allclose(result, wanted, rtol=1e-14)


@on_cpu
def test_a_gathered_minibatch_is_not_taken_for_experts():
    """Its gradients would have a partial result, and a copy of the weights, for each example."""
    data, w, ids = digits(20, 16, 256), digits(256, 256), np.arange(40, dtype=np.int32) % 20
    arguments = data, w, ids, digits(40, 16, 256)
    run = with_gradients(lambda data, w, ids: data[ids] @ w).lower(*arguments).compile()
    assert run.memory_analysis().temp_size_in_bytes < len(ids) * w.nbytes / 4


@on_cpu
def test_an_expert_for_each_head_under_vmap(plan_of):
    x, w, ids = digits(9, 2, 64), digits(3, 2, 64, 70), np.array([2, 0, 1, 1, 2, 0, 0, 0, 2], np.int32)
    run = jax.jit(jax.vmap(lambda x, w, i: jnp.einsum("hk,hkn->hn", x, w[i]), (0, None, 0)))
    np.testing.assert_array_equal(run(x, w, ids), np.einsum("thk,thkn->thn", x, w[ids]))
    assert "grouped_matmul" in plan_of(run, x, w, ids)[0]
