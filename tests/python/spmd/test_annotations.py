"""Shardings that JAX never writes, and malformed ones, through the command."""

import re

import numpy as np
import pytest
from meshes import digits

pytestmark = pytest.mark.spmd
T = "tensor<4x6xf32>"


def module(function, count=4, replicas=1, meshes=""):
    counts = f"mhlo.num_partitions = {count} : i32, mhlo.num_replicas = {replicas} : i32"
    return f"module attributes {{{counts}}} {{\n{meshes}\nfunc.func @main{function}\n}}"


def text(sharding):
    return f'{{mhlo.sharding = "{sharding}"}}'


def adding(left, right, result="", **options):
    signature = f"(%a: {T} {left}, %b: {T} {right}) -> ({T} {result})"
    return module(f"{signature} {{\n%c = stablehlo.add %a, %b : {T}\nreturn %c : {T}\n}}", **options)


@pytest.fixture
def run_and_explain(trivet, tmp_path):
    def both(program, *arguments):
        paths = [tmp_path / f"{i}.npy" for i in range(len(arguments))]
        for path, argument in zip(paths, arguments, strict=True):
            np.save(path, argument)
        trivet("run", "-", *paths, "-o", tmp_path / "out.npy", stdin=program)
        return np.load(tmp_path / "out.npy"), trivet("explain", "-", stdin=program).stdout

    return both


@pytest.mark.parametrize(
    ("rows", "columns"),
    [
        ("0,1,2,3", "0,2,1,3"),
        ("<=[4]", "<=[2,2]T(1,0)"),
        ("3,0,2,1", "3,2,0,1"),
        ("3,0,2,1", "2,3,0,1"),
        ("0,3,1,2", "0,2,1,3"),
    ],
)
def test_compatible_partial_shardings_merge_to_the_finer(run_and_explain, rows, columns):
    a, b = digits(4, 6), digits(4, 6, seed=1)
    left = text(f"{{devices=[2,1,2]{rows} last_tile_dim_replicate}}")
    right = text(f"{{devices=[1,2,2]{columns} last_tile_dims={{replicated}}}}")
    result, plan = run_and_explain(adding(left, right), a, b)
    np.testing.assert_array_equal(result, a + b)
    assert "result0: f32[2,3]" in plan
    assert " among 2," not in plan and " among 4," not in plan


@pytest.mark.parametrize(
    ("left", "right", "result"),
    [
        ("{devices=[4,1]2,0,3,1}", "{devices=[2,2]1,3,0,2}", "{devices=[2,2]3,2,1,0}"),
        ("{maximal device=2}", "{devices=[1,4]<=[4]}", "{replicated}"),
        ('{devices=[2,2]<=[4] metadata={op_name=\\"x\\"}}', "{replicated}", "{maximal device=3}"),
    ],
)
def test_any_order_of_devices(run_and_explain, left, right, result):
    a, b = digits(4, 6), digits(4, 6, seed=1)
    np.testing.assert_array_equal(
        run_and_explain(adding(text(left), text(right), text(result)), a, b)[0], a + b
    )


def test_each_replica_is_partitioned_apart(trivet):
    program = module(
        f"""(%a: tensor<4xi32> {text("{devices=[4]3,1,0,2}")}) -> (tensor<4xi32> {text("{replicated}")}) {{
      %replica = stablehlo.replica_id : tensor<ui32>
      %number = stablehlo.convert %replica : (tensor<ui32>) -> tensor<i32>
      %numbers = stablehlo.broadcast_in_dim %number, dims = [] : (tensor<i32>) -> tensor<4xi32>
      %sum = stablehlo.add %a, %numbers : tensor<4xi32>
      %back = stablehlo.reverse %sum, dims = [0] : tensor<4xi32>
      return %back : tensor<4xi32>
    }}""",
        replicas=2,
    )
    printed = trivet("run", "-", "4xi32=10,20,30,40", stdin=program).stdout
    assert printed == "4xi32=[40, 30, 20, 10]\n4xi32=[41, 31, 21, 11]\n"


def test_parts_of_axes(run_and_explain):
    a, b = digits(4, 6), digits(4, 6, seed=1)
    left = '{sdy.sharding = #sdy.sharding<@m, [{"x":(2)2}, {}]>}'
    right = '{sdy.sharding = #sdy.sharding<@m, [{}, {"x":(1)2}]>}'
    program = adding(left, right, meshes='sdy.mesh @m = <["x"=4], device_ids=[2, 0, 1, 3]>')
    np.testing.assert_array_equal(run_and_explain(program, a, b)[0], a + b)


def test_tuples(run_and_explain):
    a, b = digits(4, 6), digits(4, 6, seed=1)
    pair = f"tuple<{T}, {T}>"
    sharding = text("{{devices=[4,1]<=[4]}, /*index=1*/{devices=[2,2]<=[4]}}")
    program = module(f"""(%p: {pair} {sharding}) -> {T} {{
      %a = stablehlo.get_tuple_element %p[0] : ({pair}) -> {T}
      %b = stablehlo.get_tuple_element %p[1] : ({pair}) -> {T}
      %c = stablehlo.subtract %a, %b : {T}
      return %c : {T}
    }}""")
    result, plan = run_and_explain(program, a, b)
    np.testing.assert_array_equal(result, a - b)
    assert "parameter0: f32[1,6]" in plan and "parameter1: f32[2,3]" in plan


def test_a_dimension_of_size_one_is_replicated(run_and_explain, trivet):
    split = text("{devices=[1,8]<=[8]}")
    program = module(
        f"""() -> (tensor<f32> {text("{replicated}")}) {{
      %c = "stablehlo.constant"() {{value = dense<[[5., 1., 2., 3., 4., 6., 7., 8.]]> : tensor<1x8xf32>,
                                    {split[1:-1]}}} : () -> tensor<1x8xf32>
      %s = stablehlo.slice %c [0:1, 0:1] {split} : (tensor<1x8xf32>) -> tensor<1x1xf32>
      %r = stablehlo.reshape %s : (tensor<1x1xf32>) -> tensor<f32>
      return %r : tensor<f32>
    }}""",
        count=8,
    )
    assert run_and_explain(program)[0] == 5
    stages = trivet("explain", "--stages", "-", stdin=program).stdout
    partitioned = re.search(r"== partitioned\n(.*?)\n==", stages, re.DOTALL)[1]
    assert not re.search("all_|partition_id|collective", partitioned)


@pytest.mark.parametrize(
    ("attribute", "message"),
    [
        (text("{devices=[2,2]0,1,2,2}"), "must list each partition once"),
        (text("{devices=[2,4]<=[8]}"), "is not for the program's 4 partitions"),
        (text("{devices=[4]<=[4]}"), "does not fit an array of rank 2"),
        (text("{devices=[2,2]<=[2,2]T(1,1)}"), "no permutation"),
        (text("{maximal device=4}"), "a partition that the program lacks"),
        (text("{tiled}"), "of no known kind"),
        ('{sdy.sharding = #sdy.sharding<@m, [{"x"}, {"x"}]>}', "uses an axis of its mesh twice"),
        ('{sdy.sharding = #sdy.sharding<@m, [{"w"}, {}]>}', 'the axis "w", which its mesh lacks'),
        ('{sdy.sharding = #sdy.sharding<@n, [{"x"}, {}]>}', "the mesh @n, which the module lacks"),
        ('{sdy.sharding = #sdy.sharding<@m, [{"x"}]>}', "does not fit tensor<4x6xf32>"),
        ('{sdy.sharding = #sdy.sharding<@m, [{"x":(1)3}, {}]>}', "is no part of an axis of size 4"),
    ],
)
def test_malformed_shardings_are_refused(trivet, attribute, message):
    program = adding(attribute, "", meshes='sdy.mesh @m = <["x"=4]>')
    assert message in trivet("explain", "-", stdin=program, status=1).stderr


@pytest.mark.parametrize(("kind", "reduce"), [("max", np.max), ("min", np.min)])
@pytest.mark.spmd_on_opencl
def test_unreduced_extremum_leaves_a_manual_region(run_and_explain, kind, reduce):
    row = "tensor<1x6xf32>"
    program = module(
        f"""(%a: {T}) -> {row} {{
          %b = sdy.manual_computation(%a) in_shardings=[<@mesh, [{{"x"}}, {{}}]>]
              out_shardings=[<@mesh, [{{}}, {{}}], unreduced={kind}{{"x"}}>]
              manual_axes={{"x"}} (%own: {row}) {{
            sdy.return %own : {row}
          }} : ({T}) -> {row}
          %c = sdy.sharding_constraint %b <@mesh, [{{}}, {{}}], unreduced={kind}{{"x"}}> : {row}
          %d = sdy.sharding_constraint %c <@mesh, [{{}}, {{}}]> : {row}
          return %d : {row}
        }}""",
        meshes='sdy.mesh @mesh = <["x"=4]>',
    )
    a = digits(4, 6)
    np.testing.assert_array_equal(run_and_explain(program, a)[0], reduce(a, 0, keepdims=True))


def calling(target, attributes):
    row = "tensor<1x6xf32>"
    return module(
        f"""(%a: {T}) -> {T} {{
          %b = stablehlo.custom_call @{target}(%a) {{{attributes}}} : ({T}) -> {T}
          return %b : {T}
        }}
        func.func private @own(%a: {row}) -> {row} {{
          return %a : {row}
        }}"""
    )


def on_shards(taken="{devices=[4,1]<=[4]}", given='"{devices=[4,1]3,2,1,0}"', more=""):
    shardings = f'trivet.in_shardings = ["{taken}"], trivet.out_shardings = [{given}]'
    return calling("trivet.on_shards", f"called_computations = [@own], {shardings}{more}")


def query(factor, use):
    factors = f"trivet.factors = dense<[{factor}]> : tensor<1x{len(factor)}xi64>"
    return calling(
        "trivet.sharding_query", f"{factors}, trivet.factor_uses = dense<[{use}]> : tensor<1x3xi64>"
    )


def test_a_function_on_shards(run_and_explain):
    a = digits(4, 6)
    np.testing.assert_array_equal(run_and_explain(on_shards(), a)[0], a[::-1])


@pytest.mark.parametrize(
    ("program", "message"),
    [
        (on_shards(given=""), "with a sharding for each"),
        (on_shards(taken="{replicated}"), "is not the shard of"),
        (
            on_shards(more=', trivet.outer_shardings = ["{replicated}"]'),
            "an item for each operand and result",
        ),
        (query([0], [0, 0, 0]), "with 2 columns"),
        (query([4, 4], [0, 0, 0]), "is no kind and size"),
        (query([0, 4], [0, 2, 0]), "does not fit the call"),
        (query([0, 4], [0, 0, 0]), "a sharding query cannot run"),
    ],
    ids=lambda value: "" if "\n" in value else value,
)
def test_malformed_calls_of_a_host_that_partitions_are_refused(trivet, program, message):
    assert message in trivet("explain", "-", stdin=program, status=1).stderr
