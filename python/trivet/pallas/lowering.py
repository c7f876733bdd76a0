"""The lowering rules of `pallas_call` and `pl.kernel`."""

from collections.abc import Callable
from typing import Any

from jax import Array
from jax.interpreters import mlir

from trivet.pallas import batching, refusals, windows
from trivet.pallas.call import Call, axes_of
from trivet.pallas.equations import Body


def lower_call(
    jax_rule: Callable[..., Any], has_rule: refusals.HasRule, context: Any, *operands: Any, **parameters: Any
) -> Any:
    if parameters["interpret"]:
        return jax_rule(context, *operands, **parameters)
    grid_mapping = parameters["grid_mapping"]
    refusals.check_call(parameters["jaxpr"], grid_mapping, parameters.get("mesh"))
    refusals.check_body(Body.of(parameters["jaxpr"]), axes_of(grid_mapping), has_rule)
    # The plan of loops and batches needs the sizes, which an export may leave symbolic.
    if not all(
        isinstance(size, int) for aval in (*context.avals_in, *context.avals_out) for size in aval.shape
    ):
        return jax_rule(context, *operands, **parameters | {"interpret": True})
    client = context.module_context.backend  # None in an export
    has_threads = not client or all(
        getattr(each, "backend", "cpu") == "cpu" for each in client.local_devices()
    )

    def run(arguments: tuple[Array, ...], may_batch: bool) -> list[Array]:
        call = Call(arguments, parameters)
        if not any(map(windows.is_zero, call.grid)):
            batching.run_batched(call, batching.choose_axes(call, has_threads) if may_batch else [], {})
        return [cell.value for cell in call.outputs]

    def run_in_best_form(*arguments: Array) -> list[Array]:
        with grid_mapping.trace_env():
            try:
                return run(arguments, may_batch=True)
            except NotImplementedError:  # some operation has no rule for vmap
                return run(arguments, may_batch=False)

    return mlir.lower_fun(run_in_best_form)(context, *operands)


def lower_on_cores(jax_rule: Callable[..., Any], context: Any, *operands: Any, **parameters: Any) -> Any:
    """`pl.kernel` runs on a mesh of a TPU's or a GPU's cores, which only the interpreter can stand in for."""
    if not parameters["interpret"]:
        refusals.refuse_mesh(parameters["jaxprs"][0], parameters["meshes"][0])
    return jax_rule(context, *operands, **parameters)
