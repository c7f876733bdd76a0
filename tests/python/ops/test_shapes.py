"""Tuples and dynamic shapes at the entry function, what is refused of them, and JAX's symbolic shapes."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import export, lax
from jax.extend import backend

ROWS = "tensor<?x3xf32, #stablehlo.bounds<4, ?>>"
BOTH = "tensor<?x?xf32, #stablehlo.bounds<4, 3>>"
CUT = f"""func.func @main(%x: tensor<4x3xf32>, %rows: tensor<i32>, %columns: tensor<i32>) -> (RESULTS) {{
  %tall = stablehlo.set_dimension_size %x, %rows, dim = 0 : (tensor<4x3xf32>, tensor<i32>) -> {ROWS}
  %cut = stablehlo.set_dimension_size %tall, %columns, dim = 1 : ({ROWS}, tensor<i32>) -> {BOTH}
  BODY
}}"""
X = np.arange(12, dtype=np.float32).reshape(4, 3)


def on_cut(results, body):
    return CUT.replace("RESULTS", results).replace("BODY", body)


@pytest.fixture
def run_text(run, build, tmp_path):
    def run_with_arrays(text, result_count, *arrays):
        inputs = [tmp_path / f"input{index}.npy" for index in range(len(arrays))]
        outputs = [tmp_path / f"output{index}.npy" for index in range(result_count)]
        for path, array in zip(inputs, arrays, strict=True):
            np.save(path, array)
        options = [word for output in outputs for word in ("--output", output)]
        assert run(build / "bin/trivet", "run", "-", *inputs, *options, stdin=text).stdout == ""
        return [np.load(output) for output in outputs]

    return run_with_arrays


@pytest.mark.parametrize(("rows", "columns"), [(3, 2), (4, 3), (0, 1), (2, 0), (-1, 7)])
def test_bounded_results_have_their_true_shapes(run_text, rows, columns):
    types = f"{BOTH}, tensor<i32>, {ROWS}"
    text = on_cut(types, f"return %cut, %rows, %tall : {types}")
    cut, count, tall = run_text(text, 3, X, np.int32(rows), np.int32(columns))
    np.testing.assert_array_equal(cut, X[: max(rows, 0), :columns], strict=True)
    np.testing.assert_array_equal(tall, X[: max(rows, 0)], strict=True)
    assert count == rows


def test_entry_function_takes_and_gives_the_leaves_of_tuples(run_text):
    text = """
    !pair = tuple<tensor<i32>, tuple<tensor<4x3xf32>, tuple<>>>
    func.func @main(%pair: !pair, %y: tensor<f32>) -> (tuple<tensor<f32>, !pair>, tuple<>, tensor<i32>) {
      %first = stablehlo.get_tuple_element %pair[0] : (!pair) -> tensor<i32>
      %negated = stablehlo.negate %first : tensor<i32>
      %both = stablehlo.tuple %y, %pair : tuple<tensor<f32>, !pair>
      %nothing = "stablehlo.tuple"() : () -> tuple<>
      return %both, %nothing, %negated : tuple<tensor<f32>, !pair>, tuple<>, tensor<i32>
    }"""
    results = run_text(text, 4, np.int32(5), X, np.float32(0.5))
    assert [result.tolist() for result in results] == [0.5, 5, X.tolist(), -5]


REFUSALS = {
    ":4:3: stablehlo.cholesky: is not supported on a dimension that is known only at run time": on_cut(
        BOTH, f"%y = stablehlo.cholesky %cut : {BOTH}\nreturn %y : {BOTH}"
    ),
    ":5:1: stablehlo.dynamic_iota: the size of axis 0 is known only at run time": on_cut(
        "tensor<?xf32>",
        """%shape = stablehlo.reshape %rows : (tensor<i32>) -> tensor<1xi32>
%y = stablehlo.dynamic_iota %shape, dim = 0 : (tensor<1xi32>) -> tensor<?xf32>
return %y : tensor<?xf32>""",
    ),
    ":5:1: stablehlo.dynamic_reshape: with these shapes, the numbers of elements": on_cut(
        "tensor<?xf32>",
        """%shape = stablehlo.constant dense<5> : tensor<1xi32>
%y = stablehlo.dynamic_reshape %x, %shape : (tensor<4x3xf32>, tensor<1xi32>) -> tensor<?xf32>
return %y : tensor<?xf32>""",
    ),
    ":5:1: stablehlo.while: an array in the loop's state keeps growing": on_cut(
        "tensor<?x3xf32>",
        """%yes = stablehlo.constant dense<true> : tensor<i1>
%y = "stablehlo.while"(%x) ({
^bb0(%a: tensor<?x3xf32>):
  stablehlo.return %yes : tensor<i1>
}, {
^bb0(%a: tensor<?x3xf32>):
  %b = stablehlo.concatenate %a, %x, dim = 0 : (tensor<?x3xf32>, tensor<4x3xf32>) -> tensor<?x3xf32>
  stablehlo.return %b : tensor<?x3xf32>
}) : (tensor<4x3xf32>) -> tensor<?x3xf32>
return %y : tensor<?x3xf32>""",
    ),
    ":6:1: stablehlo.custom_call: a shape assertion fails: 4 rows, not {1}": on_cut(
        "",
        """%size = stablehlo.get_dimension_size %x, dim = 0 : (tensor<4x3xf32>) -> tensor<i32>
%no = stablehlo.compare NE, %size, %size : (tensor<i32>, tensor<i32>) -> tensor<i1>
stablehlo.custom_call @shape_assertion(%no, %size) {error_message = "{0} rows, not {1}"}
  : (tensor<i1>, tensor<i32>) -> ()
return""",
    ),
    "parameter 0 of the entry function is tensor<?xf32>": "func.func @main(%x: tensor<?xf32>) {\nreturn\n}",
}


@pytest.mark.parametrize("message", REFUSALS)
def test_refusal(run, build, message):
    assert message in run(build / "bin/trivet", "explain", "-", stdin=REFUSALS[message], status=1).stderr


def polymorphic(x):
    rows = x.shape[0]
    start = jnp.argmax(x[:, 0]) - 2
    return (
        jnp.pad(x.reshape(2, -1)[:, 1:], ((0, rows), (0, 0))) / rows + jnp.arange(2 * rows - 1),
        lax.dynamic_slice_in_dim(x, start, rows - 1) @ x.T,
        jnp.cumsum(x, axis=0)[jnp.array([1, 0])],
        lax.top_k(x.T, rows - 1)[0],
        lax.fori_loop(0, rows, lambda i, total: total + jnp.ones((rows, 4)) * x[i], x),
        lax.reduce_window(x, 0.0, lax.add, (rows - 1, 1), (1, 1), "VALID"),
        jax.random.bits(jax.random.key(0, impl="rbg"), (rows, 2)),
    )


@pytest.fixture(scope="module")
def exported():
    shape = export.symbolic_shape("rows, 4", constraints=["rows >= 2"])
    return export.export(jax.jit(polymorphic))(jax.ShapeDtypeStruct(shape, np.float32))


def assert_like_the_static_function(results, x):
    with jax.default_device(backend.get_backend("cpu").devices()[0]):
        expected = jax.jit(polymorphic)(x)
    for actual, wanted in zip(results, expected, strict=True):
        np.testing.assert_allclose(actual, wanted, rtol=1e-6, strict=True)


def test_export_with_symbolic_shapes(exported):
    x = np.random.default_rng(0).integers(-9, 9, (5, 4)).astype(np.float32)
    assert_like_the_static_function(exported.call(x), x)


def test_exported_text_is_refined_without_jax(exported, run_text):
    """JAX refines shapes before it compiles. Another host only puts a static @main in front."""
    x = np.random.default_rng(1).integers(-9, 9, (6, 4)).astype(np.float32)
    types = ", ".join(["tensor<?x?xf32>"] * 2 + ["tensor<2x4xf32>", "tensor<4x?xf32>", "tensor<?x4xf32>"])
    types += ", tensor<2x4xf32>, tensor<?x2xui32>"
    main = f"""func.func public @main(%x: tensor<6x4xf32>) -> ({types}) {{
      %y:7 = call @exported(%x) : (tensor<6x4xf32>) -> ({types})
      return {", ".join(f"%y#{index}" for index in range(7))} : {types}
    }}
    func.func private @exported("""
    text = exported.mlir_module().replace("func.func public @main(", main)
    assert "stablehlo.dynamic_reshape" in text
    assert_like_the_static_function(run_text(text, 7, x), x)
