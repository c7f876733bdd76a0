"""Each rule gives the right shards, and moves no more than it must."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from meshes import bytes_moved, check, collectives, digits, mesh_of, on

on_opencl = getattr(jax.devices()[0], "backend", "") == "opencl"
pytestmark = [pytest.mark.skipif(on_opencl, reason="its reductions are other collectives"), pytest.mark.spmd]


def placed(mesh, spec, *shape, seed=0):
    return jax.device_put(digits(*shape, seed=seed), on(mesh, *spec))


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        ((), ("x", "y"), []),
        (("x",), (("x", "y"),), []),
        (("x",), ("y",), ["permute"]),
        (("x", "y"), ("y", "x"), ["permute"]),
        (("x",), (None, "x"), ["all-to-all"]),
        ((("x", "y"),), ("x", "y"), ["all-to-all"]),
        (("x", "y"), ("x",), ["all-gather"]),
        ((("x", "y"),), ("y",), ["all-gather", "permute"]),
    ],
)
def test_resharding_is_the_cheapest(before, after, expected):
    mesh = mesh_of(2, 2)
    compiled = check(lambda a: a, placed(mesh, before, 64, 64), out_shardings=on(mesh, *after))
    assert collectives(compiled) == expected


@pytest.mark.parametrize(
    ("left", "right", "result", "expected"),
    [
        (("x", "y"), ("x", None, "z"), ("x", "y", "z"), []),
        ((None, None, "x"), (None, "x"), (), ["all-reduce"]),
        ((None, "y", "x"), (None, "x"), ("x", "y"), ["reduce-scatter"]),
        ((None, "x"), (None, "x"), (None, "x"), ["all-gather"]),
    ],
)
def test_matmuls(left, right, result, expected):
    mesh = mesh_of(2, 2, 2)
    a, b = placed(mesh, left, 2, 64, 32), placed(mesh, right, 2, 32, 16, seed=1)
    assert collectives(check(jnp.matmul, a, b, out_shardings=on(mesh, *result))) == expected


def test_a_sum_of_matmuls_is_reduced_once():
    mesh = mesh_of(4)
    a, b = placed(mesh, (None, "x"), 32, 32), placed(mesh, ("x",), 32, 32, seed=1)
    compiled = check(lambda a, b: a @ b + (a * a) @ b - (a @ (b + 1)).T, a, b)
    assert bytes_moved(compiled) == 2 * a.nbytes * 3 / 4


def convolve(x, kernel, strides=(1, 1), **options):
    numbers = ("HWNC", "HWIO", "HWNC")
    return lax.conv_general_dilated(
        x, kernel, strides, [(1, 1), (1, 1)], dimension_numbers=numbers, **options
    )


def laplace(u):
    return u.at[1:-1, 1:-1].set(u[2:, 1:-1] + u[:-2, 1:-1] - u[1:-1, 2:] - u[1:-1, :-2])


KERNEL = digits(3, 3, 4, 4)
# With the most rows that a device may receive, of the 96 that are split four ways.
NEAR_NEIGHBOURS = {
    "roll": (lambda x: jnp.roll(x, 2, 0), 2),
    "roll back": (lambda x: jnp.roll(x, -1, 0), 1),
    "slice": (lambda x: x[3:-1], 3),
    "strided slice": (lambda x: x[1::2], 0),
    "pad": (lambda x: lax.pad(x, 5.0, [(2, 3, 1), *[(0, 0, 0)] * 3]), 4),
    "wrap": (lambda x: jnp.concatenate([x[-2:], x, x[:2]]), 8),
    "stencil": (laplace, 2),
    "padded stencil": (
        lambda x: (edged := jnp.pad(x, [(1, 1)] * 2 + [(0, 0)] * 2))[2:, 1:-1] - edged[:-2, 2:],
        2,
    ),
    "pool": (lambda x: lax.reduce_window(x, -np.inf, lax.max, (3, 2, 1, 1), (2, 1, 1, 1), "SAME"), 1),
    "pool's gradient": (
        jax.grad(lambda x: lax.reduce_window(x, -np.inf, lax.max, (2, 2, 1, 1), (2, 2, 1, 1), "VALID").sum()),
        0,
    ),
    "convolution": (lambda x: convolve(x, KERNEL), 2),
    "dilated convolution": (lambda x: convolve(x, KERNEL[:2], lhs_dilation=(2, 1), rhs_dilation=(1, 2)), 2),
    "input's gradient": (jax.grad(lambda x: (convolve(x, KERNEL, (2, 1)) ** 2).sum()), 3),
    "kernel's gradient": (lambda x: jax.grad(lambda k: (convolve(x, k) * x).sum())(KERNEL), 4),
    "cumsum": (lambda x: jnp.cumsum(x, 0), 3),
    "cummax back": (lambda x: lax.cummax(x, 0, reverse=True), 3),
    "row": (lambda x: x[50], 2),
    "dynamic rows": (lambda x: lax.dynamic_slice_in_dim(x, x[0, 0, 0, 0].astype(int) + 22, 2), 4),
    "dynamic update": (
        lambda x: lax.dynamic_update_slice_in_dim(
            x, x[:1] * jnp.ones((5, 1, 1, 1)), x[0, 0, 0, 0].astype(int) + 20, 0
        ),
        2,
    ),
    "gather": (lambda x: x[np.array([95, 3, 40])], 5),
    "scatter": (lambda x: x.at[np.array([95, 3, 3, 200])].add(1.0, mode="drop"), 0),
    "uneven reshape": (lambda x: x[:94].reshape(188, -1), 2),
    "argmax": (lambda x: jnp.argmax(x, 0), 6),
}


@pytest.mark.parametrize("name", NEAR_NEIGHBOURS)
def test_only_edges_travel(name):
    function, rows = NEAR_NEIGHBOURS[name]
    x = placed(mesh_of(4), ("x",), 96, 16, 2, 4)
    assert bytes_moved(check(function, x)) <= rows * x.nbytes / 96


def test_far_slices_travel_in_rounds():
    x = placed(mesh_of(8), ("x",), 384, 8)
    compiled = check(lambda x: x[256:], x)
    assert set(collectives(compiled)) == {"permute"}
    assert bytes_moved(compiled) <= x.nbytes / 4


def test_sort_moves_the_split_to_another_dimension():
    compiled = check(lambda x: jnp.sort(x, 0), placed(mesh_of(4), ("x",), 64, 32))
    assert collectives(compiled) == ["all-to-all"] * 2


def test_batches_of_matrices_stay_split():
    x = placed(mesh_of(4), ("x",), 8, 12, 12)
    compiled = check(
        lambda a: jnp.linalg.eigvalsh(a @ a.mT) + jnp.linalg.cholesky(a @ a.mT + jnp.eye(12))[:, -1],
        x,
        tolerance=1e-5,
    )
    assert collectives(compiled) == []


@pytest.mark.parametrize(
    ("function", "shape", "count"),
    [
        (jnp.fft.fft, (256,), 4),
        (jnp.fft.ifft, (3, 40), 4),
        (jnp.fft.fft, (30,), 3),
        (jnp.fft.ifft, (24,), 8),
        (jnp.fft.fft, (8, 64), 2),
        (jnp.fft.fft2, (16, 32), 4),
        (lambda z: jnp.fft.rfft2(z.real), (16, 32), 4),
        (lambda z: jnp.fft.irfft2(z.T), (17, 32), 4),
    ],
)
def test_fft_along_a_split_dimension(function, shape, count):
    z = (digits(*shape) + 1j * digits(*shape, seed=1)).astype(np.complex64)
    z = jax.device_put(z, on(mesh_of(count), *[None] * (len(shape) - 1), "x"))
    mesh = z.sharding.mesh
    result = jax.eval_shape(function, z)
    split = [None] * max(dim for dim, size in enumerate(result.shape) if size % count == 0) + ["x"]
    compiled = check(function, z, tolerance=1e-6, out_shardings=on(mesh, *split))
    assert "all-gather" not in collectives(compiled)


def test_padding_never_leaks():
    """Padding holds NaNs here, and then infinities."""
    mesh = mesh_of(2, 4)

    def function(x, unsharded=False):
        x = x[:7, :5] - 7
        if not unsharded:
            x = lax.with_sharding_constraint(x, on(mesh, "x", "y"))
        total = lax.reduce(x, np.float32(100), lax.add, (0, 1))
        return (
            total,
            x.max(0),
            x[:, :3].prod(1),
            x @ x.T,
            jnp.argmax(x),
            jnp.flip(x),
            (x < 0).all(),
            jnp.cumsum(x, 1),
        )

    x = digits(8, 8)
    for ours, theirs in zip(jax.jit(function)(jax.device_put(x, on(mesh))), function(x, True), strict=True):
        np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize("length", [5, 64, 4099])
@pytest.mark.parametrize("spec", [("x",), (("x", "y"),), ("y", "x")])
def test_general_reduce_takes_its_initial_values_once(length, spec):
    """The body commutes, and its initial values are not its identity."""
    sharding = on(mesh_of(2, 4), *spec)
    x = np.random.default_rng(0).integers(0, 2**31, (length, 8), np.uint32) * 2 + 1

    def function(x):
        x = lax.with_sharding_constraint(x, sharding)
        initial = np.uint32(5), np.uint32(7)
        return lax.reduce((x, x), initial, lambda a, b: (a[0] + b[0], a[1] * b[1]), (0,))

    total, product = jax.jit(function)(x)
    np.testing.assert_array_equal(total, x.sum(0, np.uint32) + np.uint32(5))
    np.testing.assert_array_equal(product, x.prod(0, np.uint32) * np.uint32(7))


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("length", [64, 4096])
def test_cumsum_never_falls_and_is_level_at_zeros(length, reverse):
    random = np.random.default_rng(0)
    x = (random.random((50, length)) * (random.random((50, length)) < 0.3)).astype(np.float32)
    totals = np.asarray(lax.cumsum(jax.device_put(x, on(mesh_of(8), None, "x")), 1, reverse))
    if reverse:
        x, totals = x[:, ::-1], totals[:, ::-1]
    steps = np.diff(totals, axis=1)
    assert steps.min() >= 0
    assert not steps[x[:, 1:] == 0].any()
    np.testing.assert_allclose(totals, x.cumsum(1, np.float64), rtol=1e-5)


def test_partial_results_of_16_bits_are_f32():
    """Each shard's sum is too large for f16."""

    def totals(x):
        scattered = jnp.zeros(2, x.dtype).at[np.zeros(32, int)].add(x)
        return lax.reduce(x, np.float16(0), lax.add, (0,)), lax.cumsum(x)[-1], scattered[0]

    x = jax.device_put(np.repeat(np.float16([30000, -30000]), 16), on(mesh_of(8), "x"))
    np.testing.assert_array_equal(jax.jit(totals)(x), 0)


def test_picked_elements_keep_their_bits():
    x = np.array([-0.0, np.inf, np.nan, 0.0] * 64, np.float32).reshape(64, 4)
    rows = jax.jit(lambda a, i: a[i])(jax.device_put(x, on(mesh_of(4), "x")), np.array([0, 63]))
    np.testing.assert_array_equal(np.asarray(rows).view(np.uint32), x[:2].view(np.uint32))


def test_random_numbers_are_made_where_they_are_kept():
    sharding = on(mesh_of(2, 4), "x", "y")
    compiled = check(lambda seed: jax.random.bits(jax.random.key(seed), (64, 64)), 3, out_shardings=sharding)
    assert collectives(compiled) == []
    assert compiled.memory_analysis().temp_size_in_bytes < 64 * 64 * 4


def test_explain_says_what_is_gathered(plan_of):
    x = placed(mesh_of(4), ("x",), 32, 32)
    assert (
        "stablehlo.cholesky has no rule to split dimension 0"
        in plan_of(lambda a: lax.linalg.cholesky(a, symmetrize_input=False), x)[0]
    )
    assert "no rule" not in plan_of(lambda a: a @ a, x)[0]


def test_complex_sums_are_reduced_like_others():
    z = jax.device_put(
        (digits(10, 32) + 1j * digits(10, 32, seed=1)).astype(np.complex64), on(mesh_of(2), "x")
    )
    assert set(
        collectives(check(lambda z: (z[:9].sum(0), jax.ops.segment_sum(z, np.arange(10) % 2, 2)), z))
    ) == {"all-reduce"}
