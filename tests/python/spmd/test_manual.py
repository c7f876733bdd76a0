"""Manual regions among partitioned code, unreduced arrays, and effects."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.sharding import AxisType
from jax.sharding import PartitionSpec as P
from meshes import collectives, digits, mesh_of, on

pytestmark = [pytest.mark.newest_jax, pytest.mark.spmd, pytest.mark.spmd_on_opencl]


@pytest.fixture(params=[True, False], ids=["shardy", "strings"])
def mesh(request):
    jax.config.update("jax_use_shardy_partitioner", request.param)
    yield mesh_of(2, 2, 2)
    jax.config.update("jax_use_shardy_partitioner", True)


def test_manual_on_all_axes(mesh):
    x = digits(8, 8)
    mapped = jax.shard_map(
        lambda a: lax.psum(a @ a.T, "z"), mesh=mesh, in_specs=P(("y", "x"), "z"), out_specs=P("y", "x")
    )
    result = jax.jit(lambda a: mapped(a + 1) * 2)(jax.device_put(x, on(mesh, None, "x")))
    blocks = (x + 1).reshape(2, 2, 2, 8)
    np.testing.assert_array_equal(result, 2 * np.einsum("yxik,yxjk->yixj", blocks, blocks).reshape(4, 4))
    assert result.sharding.spec == P("y", "x")


def test_manual_on_the_middle_axis(mesh):
    """Resharding between the outer axes must not cross it."""

    def inside(a):
        a = lax.with_sharding_constraint(a, P(None, "x"))
        return lax.with_sharding_constraint(jnp.roll(a * 2, 1, 1), P(None, "z")) - a.sum()

    x = digits(8, 12)
    mapped = jax.shard_map(inside, mesh=mesh, in_specs=P("y"), out_specs=P("y"), axis_names={"y"})
    with jax.set_mesh(mesh):
        result = jax.jit(mapped)(jax.device_put(x, on(mesh, ("y", "z"), "x")))
    expected = [np.roll(half * 2, 1, 1) - half.sum() for half in np.split(x, 2)]
    np.testing.assert_array_equal(result, np.concatenate(expected))


def test_nested_manual_regions():
    mesh, x = mesh_of(2, 2, 2), digits(8, 8)
    inner = jax.shard_map(
        lambda a: a * lax.axis_index("z") + lax.axis_index("x"),
        in_specs=P(None, "z"),
        out_specs=P(None, "z"),
        axis_names={"z"},
    )
    outer = jax.shard_map(inner, in_specs=P("x"), out_specs=P("x"), axis_names={"x"})
    with jax.set_mesh(mesh):
        result = jax.jit(outer)(jax.device_put(x, on(mesh, ("x", "y"))))
    np.testing.assert_array_equal(result, x * (np.arange(8) // 4) + (np.arange(8) // 4)[:, None])


def test_partial_sums_wait_where_the_program_says_so():
    mesh = mesh_of(2, 2, axis_types=(AxisType.Explicit,) * 2)
    a, b = digits(4, 6), digits(6, 8, seed=1)

    def add_up(a, b):
        def step(total, _):
            return total + jnp.dot(a, b, out_sharding=P("x", unreduced={"y"})), None

        return lax.scan(step, jax.reshard(jnp.zeros((4, 8)), P("x", unreduced={"y"})), length=3)[0]

    with jax.set_mesh(mesh):
        arguments = jax.device_put(a, on(mesh, "x", "y")), jax.device_put(b, on(mesh, "y"))
        compiled = jax.jit(add_up).lower(*arguments).compile()
        assert collectives(compiled) == []
        np.testing.assert_array_equal(jax.reshard(compiled(*arguments), P()), 3 * a @ b)


def test_a_callback_runs_once_and_all_get_its_answer():
    mesh, x, seen = mesh_of(2, 4), digits(8, 4), []

    def answer(array):
        seen.append(np.asarray(array))
        return array * 3

    result = jax.jit(lambda a: jax.experimental.io_callback(answer, a, a + 1) + a)(
        jax.device_put(x, on(mesh, "y"))
    )
    np.testing.assert_array_equal(result, 4 * x + 3)
    np.testing.assert_array_equal(seen, [x + 1])


def test_a_callback_in_a_manual_region_runs_on_each():
    mesh, x = mesh_of(4), digits(8, 4)
    mapped = jax.shard_map(
        lambda a: jax.pure_callback(np.flip, a, a),
        mesh=mesh,
        in_specs=P("x"),
        out_specs=P("x"),
        check_vma=False,
    )
    np.testing.assert_array_equal(
        jax.jit(mapped)(x), np.concatenate([np.flip(part) for part in np.split(x, 4)])
    )


def test_a_split_array_becomes_partial_sums_without_moving():
    mesh, x = mesh_of(2, axis_types=(AxisType.Explicit,)), digits(4)
    with jax.set_mesh(mesh):
        partial_sums = jax.reshard(jax.device_put(x, on(mesh, "x")), P(unreduced={"x"}))
    shards = [list(shard.data) for shard in partial_sums.addressable_shards]
    assert shards == [[*x[:2], 0, 0], [0, 0, *x[2:]]]


def test_explicit_axes_put_constraints_into_reducers():
    mesh, x = mesh_of(2, 2, axis_types=(AxisType.Explicit,) * 2), digits(8, 6)
    with jax.set_mesh(mesh):
        places = jnp.argmax(jax.device_put(x, on(mesh, "x", "y")), 0)
    np.testing.assert_array_equal(places, x.argmax(0))


def test_ordered_effects_cross_a_manual_region():
    mesh, x, seen = mesh_of(4), digits(4), []

    def note(a):
        jax.experimental.io_callback(lambda part: seen.append(float(part[0])), None, a, ordered=True)
        return a

    jax.jit(jax.shard_map(note, mesh=mesh, in_specs=P("x"), out_specs=P("x")))(x)
    jax.effects_barrier()
    assert sorted(seen) == sorted(x)


@pytest.mark.skipif(jax.__version_info__ >= (0, 12, 2), reason="JAX itself deletes every donor")
def test_a_donor_that_no_result_can_use_is_kept():
    x = jax.device_put(digits(8, 2), on(mesh_of(2), "x"))
    jax.jit(lambda a: a @ a.T, donate_argnums=0)(x)
    np.testing.assert_array_equal(x, digits(8, 2))


def test_a_scan_stacks_partial_sums_without_reducing_them():
    mesh = mesh_of(2, 2, axis_types=(AxisType.Explicit,) * 2)
    a, b = digits(3, 4, 6), digits(6, 8, seed=1)

    def stack(a, b):
        return lax.scan(
            lambda _, row: (None, jnp.dot(row, b, out_sharding=P("x", unreduced={"y"}))), None, a
        )[1]

    with jax.set_mesh(mesh):
        arguments = jax.device_put(a, on(mesh, None, "x", "y")), jax.device_put(b, on(mesh, "y"))
        compiled = jax.jit(stack).lower(*arguments).compile()
        assert collectives(compiled) == []
        np.testing.assert_array_equal(jax.reshard(compiled(*arguments), P()), a @ b)


@pytest.mark.skipif(jax.__version_info__ < (0, 11, 2), reason="JAX has only unreduced sums")
@pytest.mark.parametrize("kind", ["max", "min"])
def test_unreduced_extremum_passes_between_programs(kind):
    from jax._src.partition_spec import UnreducedKind

    mesh = mesh_of(2, 2, axis_types=(AxisType.Explicit,) * 2)
    partial = P("y", unreduced={"x"}, unreduced_kind=UnreducedKind[kind])
    x = digits(6, 8)
    with jax.set_mesh(mesh):
        reduce = jax.jit(lambda a: getattr(lax, f"reduce_{kind}")(a, (0,), out_sharding=partial))
        result = jax.jit(lambda a: jax.reshard(a, P()))(reduce(jax.device_put(x, on(mesh, "x", "y"))))
    np.testing.assert_array_equal(result, getattr(x, kind)(0))


def test_a_split_dot_keeps_its_algorithm():
    a = digits(8, 8) + 1 / 1024
    dot = jax.jit(lambda a: jnp.dot(a, a.T, precision=lax.DotAlgorithmPreset.BF16_BF16_F32))
    rounded = a.astype(jnp.bfloat16).astype(np.float64)
    np.testing.assert_allclose(
        dot(jax.device_put(a, on(mesh_of(2, 2), "x", "y"))), rounded @ rounded.T, atol=1e-4
    )


def test_rng_uniform_is_alike_in_copies_and_differs_between_shards(mesh):
    def draw(low):
        return lax.rng_uniform(low, low + 1, (4,))

    low = jax.device_put(np.float32(0), on(mesh))
    copies = [shard.data for shard in jax.jit(draw, out_shardings=on(mesh))(low).addressable_shards]
    assert len(np.unique(copies, axis=0)) == 1
    assert len(np.unique(copies)) == 4
    mapped = jax.shard_map(draw, mesh=mesh, in_specs=P(), out_specs=P(("x", "y", "z")), check_vma=False)
    assert len(np.unique(jax.jit(mapped)(low))) == 32


def test_a_partitioned_callback_gets_each_devices_shards():
    mesh = mesh_of(2, 2)
    x, seen = np.arange(8).reshape(2, 4), []

    def record(block, total):
        seen.append((block.tolist(), int(total)))

    show = jax.jit(lambda x: jax.debug.callback(record, 2 * x, x.sum(), partitioned=True))
    show(jax.device_put(x, on(mesh, "y", "x")))
    jax.effects_barrier()
    assert seen == [([[0, 2]], 28), ([[8, 10]], 28), ([[4, 6]], 28), ([[12, 14]], 28)]
