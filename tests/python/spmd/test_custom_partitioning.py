"""The callbacks of custom_partitioning and inspect_array_sharding get the propagated shardings."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental.custom_partitioning import custom_partitioning
from jax.sharding import PartitionSpec as P
from meshes import collectives, digits, mesh_of, on

pytestmark = [pytest.mark.newest_jax, pytest.mark.spmd]


@pytest.fixture
def mesh():
    return mesh_of(4, 2)


def shardings_of(shapes):
    return jax.tree.map(lambda shape: shape.sharding, shapes)


def partitioned(function, rule, on_shards=None, **options):
    """Runs on the shards that it is given. Its list `seen` gets the specs of each call's operands."""

    def partition(mesh, operands, results):
        wrapped.seen.append([operand.sharding.spec for operand in operands])
        return mesh, on_shards or function, shardings_of(results), shardings_of(operands)

    wrapped = custom_partitioning(function)
    wrapped.seen = []
    wrapped.def_partition(partition, sharding_rule=rule, **options)
    return wrapped


def compile_on(mesh, function, *arguments, **options):
    with jax.set_mesh(mesh):
        return jax.jit(function, **options).lower(*arguments).compile()


def test_the_function_for_shards_runs_with_its_collectives(mesh):
    def on_shards(a, b):
        return lax.psum(a @ b, "y"), jnp.full(len(a), lax.axis_index("x"))

    def whole(a, b):
        return a @ b, jnp.zeros(len(a), int)

    matmul = partitioned(whole, "i j, j k -> i k, i", on_shards, reduction_factors=("j",))
    a, b = digits(8, 6), digits(6, 3, seed=1)
    arguments = jax.device_put((a, b), (on(mesh, "x", "y"), on(mesh, "y")))
    compiled = compile_on(mesh, matmul, *arguments)
    product, marked = compiled(*arguments)
    assert matmul.seen == [[P("x", "y"), P("y", None)]] and collectives(compiled) == ["all-reduce"]
    assert product.sharding.is_equivalent_to(on(mesh, "x"), 2)
    np.testing.assert_array_equal(product, a @ b)
    np.testing.assert_array_equal(marked, np.arange(8) // 2)


def test_shardings_propagate_backwards_through_a_loop_and_to_constants(mesh):
    add = partitioned(lambda a, b: a + b, "... i, ... i -> ... i")
    x = digits(8, 4)

    def function(x):
        return lax.fori_loop(0, 3, lambda _, x: add(x, jnp.ones_like(x)), x)

    compiled = compile_on(mesh, function, x, out_shardings=on(mesh, "x", "y"))
    assert add.seen == [[P("x", "y")] * 2] and collectives(compiled) == []
    np.testing.assert_array_equal(compiled(x), x + 3)


def test_each_caller_of_a_function_has_its_own_shardings(mesh):
    flatten = partitioned(lambda x: x.reshape(-1), "i j -> (i j)")
    inner = jax.jit(lambda x: lax.composite(lambda x: flatten(x), "test.flatten")(x) * 2)
    x = digits(8, 3)
    arguments = jax.device_put((x, x), (on(mesh, "x"), on(mesh, "y")))
    compiled = compile_on(mesh, lambda a, b: (inner(a), inner(b)), *arguments)
    assert flatten.seen == [[P("x", None)], [P("y", None)]] and collectives(compiled) == []
    np.testing.assert_array_equal(compiled(*arguments), [2 * x.ravel()] * 2)


@pytest.mark.parametrize("dtype", [jnp.bfloat16, jnp.uint8, jnp.complex64])
def test_a_rule_may_ask_for_other_shardings_even_uneven_ones(mesh, dtype):
    rows = on(mesh, "x")
    cumulate = custom_partitioning(lambda x: jnp.cumsum(x, 1, dtype))
    cumulate.def_partition(lambda *_: (mesh, cumulate.fun, rows, (rows,)), sharding_rule="i j -> i j")
    x = abs(digits(7, 4)).astype(dtype)
    result = jax.jit(cumulate)(jax.device_put(x, on(mesh, None, "y")))
    np.testing.assert_array_equal(result, np.cumsum(x, 1))


def test_within_a_region_that_is_partly_manual(mesh):
    double = custom_partitioning(lambda x: 2 * x)
    columns = on(mesh, None, "y")
    double.def_partition(lambda *_: (mesh, double.fun, columns, (columns,)), sharding_rule="i j -> i j")
    mapped = jax.shard_map(
        double, mesh=mesh, in_specs=P("x"), out_specs=P("x"), axis_names={"x"}, check_vma=False
    )
    x = digits(8, 4)
    np.testing.assert_array_equal(jax.jit(mapped)(jax.device_put(x, on(mesh, "x", "y"))), 2 * x)


@pytest.mark.skipif(jax.__version_info__ >= (0, 12), reason="JAX no longer has these callbacks")
def test_the_callbacks_from_before_shardy(mesh):
    def transposed(mesh, operands, _):
        return on(mesh, *operands[0].sharding.spec[::-1])

    def partition(mesh, operands, result):
        seen.append((operands[0].sharding.spec, result.sharding.spec))
        return mesh, jnp.transpose, result.sharding, (on(mesh, *result.sharding.spec[::-1]),)

    seen, x = [], digits(8, 4)
    transpose = custom_partitioning(lambda x: x.T)
    transpose.def_partition(partition, transposed, lambda mesh, _: on(mesh, "y"))
    jax.config.update("jax_use_shardy_partitioner", False)
    try:
        split = jax.device_put(x, on(mesh, "x", "y"))
        chain = compile_on(mesh, lambda x: transpose(transpose(transpose(x) + 1)), split)
        there, back = (P("x", "y"), P("y", "x")), (P("y", "x"), P("x", "y"))
        assert seen == [there, back, there] and collectives(chain) == []
        np.testing.assert_array_equal(chain(split), x.T + 1)
        whole = jax.device_put(x, on(mesh))
        from_users = compile_on(mesh, transpose, whole, out_shardings=on(mesh, "y", "x"))
        assert seen[3:] == [(P(None, None), P("y", None))]
        np.testing.assert_array_equal(from_users(whole), x.T)
    finally:
        jax.config.update("jax_use_shardy_partitioner", True)


def test_an_exception_in_a_rule_reaches_the_caller(mesh):
    wrong = partitioned(lambda x: x, "i -> i", on_shards=lambda x: x[:1])
    with pytest.raises(ValueError, match="Mismatch in result shapes"):
        compile_on(mesh, wrong, jax.device_put(digits(8), on(mesh, "x")))


def test_inspect_array_sharding(mesh):
    seen = []

    def function(a, b):
        product = a @ b
        for value in (a.T, product, product.sum(0), product.sum()):
            jax.debug.inspect_array_sharding(value, callback=seen.append)
        return product

    a, b = digits(8, 3), digits(3, 4, seed=1)
    result = jax.jit(function)(*jax.device_put((a, b), (on(mesh, "x"), on(mesh, None, "y"))))
    np.testing.assert_array_equal(result, a @ b)
    for found, spec in zip(seen, [(None, "x"), ("x", "y"), ("y",), ()], strict=True):
        assert found.is_equivalent_to(on(mesh, *spec), len(spec))
