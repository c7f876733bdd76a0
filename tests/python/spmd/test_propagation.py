"""Which shardings the host is told, for results and for parameters that it left open."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.sharding import PartitionSpec as P
from meshes import collectives, digits, mesh_of, on

pytestmark = pytest.mark.spmd


@pytest.fixture(params=[True, False], ids=["shardy", "strings"])
def mesh(request):
    jax.config.update("jax_use_shardy_partitioner", request.param)
    yield mesh_of(2, 4)
    jax.config.update("jax_use_shardy_partitioner", True)


def compiled_for(function, *shardings, shape=(8, 8), **options):
    arguments = [jax.ShapeDtypeStruct(shape, np.float32, sharding=sharding) for sharding in shardings]
    return jax.jit(function, **options).lower(*arguments).compile()


def assert_result(compiled, expected, rank=2):
    assert compiled.output_shardings.is_equivalent_to(expected, rank), compiled.output_shardings


@pytest.mark.parametrize(
    ("function", "left", "right", "result"),
    [
        (jnp.add, ("x",), (None, "y"), ("x", "y")),
        (jnp.add, ("x",), (("x", "y"),), (("x", "y"),)),
        (jnp.matmul, ("x",), (None, "y"), ("x", "y")),
        (lambda a, b: a.T * b.sum(), ("x", "y"), (), ("y", "x")),
        (lambda a, b: (a + b).reshape(2, 32), (("x", "y"),), (), ("x", "y")),
        (lambda a, b: lax.fori_loop(0, 3, lambda _, c: c * a + b, jnp.ones((8, 8))), ("y",), (), ("y",)),
        (
            lambda a, b: lax.cond(b[0, 0] > 0, lambda: a, lambda: jnp.zeros_like(b)),
            (None, "y"),
            (),
            (None, "y"),
        ),
    ],
)
def test_forwards(mesh, function, left, right, result):
    assert_result(compiled_for(function, on(mesh, *left), on(mesh, *right)), on(mesh, *result))


def test_backwards_through_a_loop_to_an_open_parameter(mesh):
    def function(a):
        return lax.fori_loop(0, 3, lambda _, b: jnp.sin(b), a.T)

    compiled = compiled_for(function, None, out_shardings=on(mesh, "x", "y"))
    assert compiled.input_shardings[0][0].is_equivalent_to(on(mesh, "y", "x"), 2)
    assert collectives(compiled) == []


@pytest.mark.parametrize(
    ("spec", "result"), [((None, "y"), (None, "y")), ((P.UNCONSTRAINED, "y"), ("x", "y"))]
)
def test_only_open_dimensions_of_a_constraint_grow(mesh, spec, result):
    compiled = compiled_for(lambda a: lax.with_sharding_constraint(a * 2, on(mesh, *spec)) + 1, on(mesh, "x"))
    assert_result(compiled, on(mesh, *result))


def test_a_shared_constant_joins_no_shardings(mesh):
    def function(a, b):
        ramp = lax.broadcasted_iota(np.float32, (8, 8), 0)
        return a + ramp, b + ramp

    compiled = compiled_for(function, on(mesh, "x"), on(mesh, None, "y"))
    assert [sharding.spec for sharding in compiled.output_shardings] == [P("x"), P(None, "y")]
    assert collectives(compiled) == []


def test_groups_are_sharded_alike(mesh):
    shard_alike = pytest.importorskip("jax.experimental.shard_alike").shard_alike
    compiled = compiled_for(lambda a: shard_alike(a, jnp.ones((8, 8)))[1] * 2, on(mesh, "y", "x"))
    assert_result(compiled, on(mesh, "y", "x"))


def test_results_are_never_uneven(mesh):
    x = digits(8, 8)
    result = jax.jit(lambda a: a[:6, :7])(jax.device_put(x, on(mesh, "x", "y")))
    assert result.sharding.is_equivalent_to(on(mesh, "x"), 2)
    np.testing.assert_array_equal(result, x[:6, :7])


def test_keys_keep_their_sharding(mesh):
    seeds = jax.device_put(np.arange(32, dtype=np.uint32).reshape(8, 4), on(mesh, "x", "y"))
    assert jax.jit(lambda seeds: jax.vmap(jax.vmap(jax.random.key))(seeds).T)(seeds).sharding.spec == P(
        "y", "x"
    )
