"""Refuses what only a TPU or a GPU's own compiler can run, by its name and the user's line."""

from collections.abc import Callable
from typing import Any, NoReturn

from jax.extend import source_info_util
from jax.ref import AbstractRef

from trivet.pallas.equations import (
    READS,
    WRITES,
    Access,
    Body,
    Equation,
    is_print,
    kind_of,
    queried_axis,
    regions_of,
)

HasRule = Callable[[Any], bool]  # whether JAX can lower a primitive

LIFETIMES = {"new_ref", "empty_ref", "freeze", "free_ref"}
TRANSFORMS = {"NDIndexer", "ReshapeTransform", "TransposeTransform", "BitcastTransform"}
BLOCK_DIMENSIONS = {"Blocked", "Squeezed", "Element"}

# By the start of a primitive's name.
ADVICE = {
    "atomic": "read and write the ref instead, since no two grid steps touch an element at once",
    "dma": "assign one ref to the other instead",
    "semaphore": "leave it out, since every access is finished before the next starts",
    "prng": "use jax.random instead",
}


def _refuse(place: str, name: str) -> NoReturn:
    advice = "".join(f"; {text}" for start, text in ADVICE.items() if name.startswith(start))
    raise NotImplementedError(
        f"{place}: {name}: Trivet does not have this part of Pallas, which is for TPUs or GPUs alone{advice}"
    )


def _find_fault(equation: Equation, axes: dict[Any, int], has_rule: HasRule) -> str | None:
    name = equation.primitive.name
    if name in READS | WRITES:
        access = Access.of(equation, equation.invars)
        return next((kind_of(each) for each in access.transforms if kind_of(each) not in TRANSFORMS), None)
    if equation.params.get("collective_axes"):
        return f"{name} with collective_axes"
    if name in LIFETIMES or queried_axis(equation, axes) is not None or regions_of(equation, equation.invars):
        return None
    takes_refs = any(isinstance(operand.aval, AbstractRef) for operand in equation.invars)
    return name if (takes_refs and not is_print(equation)) or not has_rule(equation.primitive) else None


def check_body(body: Body, axes: dict[Any, int], has_rule: HasRule) -> None:
    for equation in body.equations:
        if fault := _find_fault(equation, axes, has_rule):
            _refuse(source_info_util.summarize(equation.source_info), fault)
        for inner, _ in regions_of(equation, equation.invars):
            check_body(inner, axes, has_rule)


def refuse_mesh(kernel: Any, mesh: Any) -> NoReturn:
    _refuse(kernel.debug_info.func_src_info, kind_of(mesh))


def check_call(kernel: Any, grid_mapping: Any, mesh: Any) -> None:
    place = kernel.debug_info.func_src_info
    if mesh is not None:
        refuse_mesh(kernel, mesh)
    for mapping in grid_mapping.block_mappings:
        for transform in getattr(mapping, "transforms", ()):
            _refuse(place, kind_of(transform))
        for dimension in mapping.block_shape:
            if kind_of(dimension) not in BLOCK_DIMENSIONS:
                _refuse(place, f"pl.{kind_of(dimension)}")
