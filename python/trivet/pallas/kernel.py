"""Traces one grid step again with no refs: loops and branches carry the cells that they write."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend import source_info_util
from jax.extend.core import Literal

from trivet.pallas import refs, windows
from trivet.pallas.equations import (
    READS,
    WRITES,
    Access,
    Body,
    Equation,
    queried_axis,
    regions_of,
    split_scan,
    written_operands,
)
from trivet.pallas.progressions import LARGEST_INDEX, Progressions
from trivet.pallas.refs import Cell, Ref
from trivet.pallas.windows import Index


class Carried:
    """The cells that a loop or a branch writes, as a part of its state."""

    def __init__(self, cells: Sequence[Cell]) -> None:
        self._cells = list(dict.fromkeys(cells))

    def get(self) -> list[Array]:
        return [cell.value for cell in self._cells]

    def set(self, values: Sequence[Array]) -> None:
        for cell, value in zip(self._cells, values, strict=True):
            cell.value = value

    def during(self, values: Sequence[Array], work: Callable[[], Any]) -> tuple[Any, list[Array]]:
        """Gives the work's result, and what it has made of the values."""
        self.set(values)
        return work(), self.get()


def new_ref(aval: Any) -> Ref:
    return Ref.to(windows.uninitialized(aval.shape, aval.dtype))


def _contents(operand: Any) -> Any:
    return operand.get() if isinstance(operand, Ref) else operand


def _access(equation: Equation, operands: Sequence[Any], progressions: Progressions) -> list[Array]:
    name, access = equation.primitive.name, Access.of(equation, operands)
    ref, value, mask = access.ref, access.value, access.mask
    # A ref may stand for an index array.
    transforms = jax.tree.map(_contents, access.transforms)
    transforms = [progressions.simplify(transform) for transform in transforms]
    if name == "addupdate":
        refs.write(ref, transforms, value, is_masked=False, adds=True)
        return []
    is_masked = name.startswith("masked")
    old = refs.read(ref, transforms, is_masked)
    if name in WRITES:
        refs.write(ref, transforms, value if mask is None else jnp.where(mask, value, old), is_masked)
    return [old if mask is None or value is None else jnp.where(mask, old, value).astype(old.dtype)]


@dataclass(frozen=True)
class Step:
    ids: Sequence[Index]
    grid: Sequence[Index]
    axes: dict[Any, int]  # the kernel's numbers and names for the grid's axes
    progressions: Progressions = field(default_factory=Progressions)

    def __post_init__(self) -> None:
        for number, count in zip(self.ids, self.grid, strict=True):
            if not isinstance(number, int):
                self.progressions.note_scalar(
                    number, 0, count - 1 if isinstance(count, int) else LARGEST_INDEX
                )

    def run(self, body: Body, arguments: Sequence[Any]) -> list[Any]:
        values = body.constants | dict(zip(body.parameters, arguments, strict=True))

        def value_of(atom: Any) -> Any:
            return atom.val if isinstance(atom, Literal) else values[atom]

        for equation in body.equations:
            source = equation.source_info
            names = source_info_util.current_name_stack() + source.name_stack
            with source_info_util.user_context(source.traceback, name_stack=names), equation.ctx.manager:
                results = self._apply(equation, [value_of(atom) for atom in equation.invars])
            values.update(zip(equation.outvars, results, strict=True))
        return [value_of(atom) for atom in body.results]

    def _apply(self, equation: Equation, operands: list[Any]) -> Sequence[Any]:
        primitive = equation.primitive
        if primitive.name in READS | WRITES:
            return _access(equation, operands, self.progressions)
        if (axis := queried_axis(equation, self.axes)) is not None:
            number = (self.grid if primitive.name == "num_programs" else self.ids)[axis]
            return [np.int32(number) if isinstance(number, int) else number]
        if regions := regions_of(equation, operands):
            return self._enter(equation, operands, regions)
        match primitive.name:
            case "new_ref":
                return [Ref.to(jnp.asarray(operands[0]))]
            case "empty_ref":
                return [new_ref(equation.outvars[0].aval)]
            case "freeze" | "free_ref":
                return [operands[0].get() for _ in equation.outvars]
            case "multiple_of" | "max_contiguous":  # hints, which have no rule for vmap
                return operands
        operands = [_contents(each) for each in operands]
        results = primitive.bind(*operands, **primitive.get_bind_params(equation.params))
        if primitive.multiple_results:
            return list(results)
        self.progressions.note_result(equation, operands, results)
        return [results]

    def _enter(self, equation: Equation, operands: list[Any], regions: list[Any]) -> Sequence[Any]:
        body = regions[0][0]
        carried = Carried(
            [operands[i].cell for i in sorted(written_operands(equation)) if isinstance(operands[i], Ref)]
        )
        match equation.primitive.name:
            case "cond":
                return self._branch(operands[0], regions, carried)
            case "while":
                return self._loop(regions, carried)
            case "scan":
                return self._scan(equation, body, operands, carried)
            case "run_state":
                state = [each if isinstance(each, Ref) else Ref.to(jnp.asarray(each)) for each in operands]
                self.run(body, state)
                return [ref if ref is each else ref.get() for ref, each in zip(state, operands, strict=True)]
        scoped = [new_ref(parameter.aval) for parameter in body.parameters[len(operands) :]]
        return self.run(body, operands + scoped)

    def _branch(self, index: Array, regions: list[Any], carried: Carried) -> Sequence[Array]:
        before = carried.get()
        branches = [partial(carried.during, before, partial(self.run, *region)) for region in regions]
        results, after = lax.switch(index, branches)
        carried.set(after)
        return list(results)

    def _loop(self, regions: list[Any], carried: Carried) -> Sequence[Array]:
        count = len(regions[1][0].results)

        def run(region: Any, state: Any) -> Any:
            body, operands = region
            return carried.during(
                state[1], lambda: self.run(body, [*operands[: len(operands) - count], *state[0]])
            )

        body, operands = regions[1]
        first = list(operands[len(operands) - count :])

        def iterate(state: Any) -> Any:
            named = dict(zip(body.parameters[len(operands) - count :], state[0], strict=True))
            self.progressions.note_counters(body, first, named, LARGEST_INDEX)
            return run(regions[1], state)

        results, after = lax.while_loop(
            lambda state: run(regions[0], state)[0][0], iterate, (first, carried.get())
        )
        carried.set(after)
        return list(results)

    def _scan(self, equation: Equation, body: Body, operands: list[Any], carried: Carried) -> Sequence[Array]:
        invariants, first, inputs = split_scan(equation, operands)

        def iterate(state: Any, rows: list[Array]) -> Any:
            named = dict(zip(body.parameters[len(invariants) :], state[0], strict=False))
            self.progressions.note_counters(body, first, named, equation.params["length"])
            results, after = carried.during(state[1], lambda: self.run(body, invariants + state[0] + rows))
            return (results[: len(first)], after), results[len(first) :]

        settings = {name: equation.params[name] for name in ("length", "reverse", "unroll")}
        (last, after), outputs = lax.scan(iterate, (first, carried.get()), inputs, **settings)
        carried.set(after)
        return [*last, *outputs]
