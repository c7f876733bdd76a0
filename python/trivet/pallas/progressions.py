"""Strength reduction of index arrays. One that is an arithmetic progression picks a slice, not a gather:

    x[i * 64 + arange(64)]   =>   x[ds(i * 64, 64)]

A negative index counts from the end, so interval arithmetic must show that the progression has none.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Literal

from trivet.pallas import windows
from trivet.pallas.equations import Atom, Body, Equation, kind_of
from trivet.pallas.windows import Index

LARGEST_INDEX = 2**31 - 1


@dataclass(frozen=True)
class Progression:
    """Integers that change by `step` along one axis of their array. With no step, all are equal."""

    start: Index
    low: int  # bounds of the start
    high: int
    step: int = 0
    axis: int = 0


@dataclass(frozen=True)
class Run:
    """The slice that an index array picks."""

    start: Index
    size: int
    stride: int
    may_pass_end: bool


@dataclass(frozen=True)
class Sliced:
    """An indexer with runs for its arrays. What it picks is then transposed and reshaped."""

    indices: Sequence[Any]
    permutation: Sequence[int]
    shape: Sequence[int]


def _holds_indices(variable: Atom) -> bool:
    dtype = getattr(variable.aval, "dtype", None)
    return bool(dtype == np.int32 or dtype == np.int64)


def _scaled(a: Progression, factor: int) -> Progression:
    low, high = sorted([a.low * factor, a.high * factor])
    return Progression(a.start * factor, low, high, a.step * factor, a.axis)


def _sum(a: Progression, b: Progression) -> Progression | None:
    if a.step and b.step and a.axis != b.axis:
        return None
    axis = a.axis if a.step else b.axis
    return Progression(a.start + b.start, a.low + b.low, a.high + b.high, a.step + b.step, axis)


def _derive(equation: Equation, operands: Sequence[Progression]) -> Progression | None:
    settings, shape = equation.params, equation.outvars[0].aval.shape
    match equation.primitive.name, operands:
        case "iota", []:
            # A progression has several terms, so that no broadcast stretches its axis.
            return Progression(0, 0, 0, int(shape[settings["dimension"]] > 1), settings["dimension"])
        case "convert_element_type", [a]:
            return a
        case "add", [a, b]:
            return _sum(a, b)
        case "sub", [a, b]:
            return _sum(a, _scaled(b, -1))
        case "mul", [a, b] if isinstance(b.start, int) and not b.step:
            return _scaled(a, b.start)
        case "mul", [b, a] if isinstance(b.start, int) and not b.step:
            return _scaled(a, b.start)
        case "broadcast_in_dim", [a]:
            return replace(a, axis=settings["broadcast_dimensions"][a.axis]) if a.step else a
        case "broadcast_to", [a]:
            return replace(a, axis=a.axis + len(shape) - len(equation.invars[0].aval.shape))
    return None


def _increments(body: Body, parameter: Atom, result: Atom) -> bool:
    for equation in body.equations:
        if equation.primitive.name == "add" and equation.outvars[0] is result and result.aval.shape == ():
            counter, step = equation.invars
            is_one = isinstance(step, Literal) and step.val == 1
            return counter is parameter and is_one and _holds_indices(result)
    return False


class Progressions:
    """Those of the values that one grid step has traced so far."""

    def __init__(self) -> None:
        self._known: dict[
            int, tuple[Any, Progression]
        ] = {}  # by the value's id, which holding it keeps unique

    def _of(self, value: Any) -> Progression | None:
        if isinstance(value, jax.core.Tracer):
            return self._known[id(value)][1] if id(value) in self._known else None
        if np.shape(value) != () or not jnp.issubdtype(jnp.result_type(value), np.integer):
            return None
        return Progression(int(value), int(value), int(value)) if abs(int(value)) <= LARGEST_INDEX else None

    def note_scalar(self, value: Any, low: int, high: int) -> None:
        self._known[id(value)] = value, Progression(windows.as_index(value), low, high)

    def note_counters(self, body: Body, firsts: Sequence[Any], state: dict[Atom, Any], count: int) -> None:
        """`state` is a loop's, by the body's parameters. The loop has at most `count` iterations."""
        for (parameter, value), first, result in zip(state.items(), firsts, body.results, strict=False):
            if _increments(body, parameter, result) and (start := self._of(first)):
                self.note_scalar(value, start.low, start.high + count - 1)

    def note_result(self, equation: Equation, operands: Sequence[Any], result: Any) -> None:
        if not _holds_indices(equation.outvars[0]):
            return
        known = [each for each in map(self._of, operands) if each]
        found = _derive(equation, known) if len(known) == len(operands) else None
        if found and found.low >= -LARGEST_INDEX and max(found.low, abs(found.step)) <= LARGEST_INDEX:
            self._known[id(result)] = result, found

    def simplify(self, transform: Any) -> Any:
        """Gives a `Sliced` if each axis of an indexer's arrays has one progression, or else the transform."""
        if kind_of(transform) != "NDIndexer":
            return transform
        indices = list(transform.indices)
        picked = [dim for dim, index in enumerate(indices) if kind_of(index) != "Slice"]
        shape = np.broadcast_shapes(*(np.shape(indices[dim]) for dim in picked))
        runs: dict[int, int] = {}  # the ref's dimensions, by the axes of that shape
        for dim in (dim for dim in picked if np.ndim(indices[dim])):
            found, length = self._of(indices[dim]), transform.shape[dim]
            if not found or found.low < 0 or found.step < 0 or np.shape(indices[dim]) != shape:
                return transform
            if not found.step:
                indices[dim] = found.start
            elif runs.setdefault(found.axis, dim) == dim:
                size = shape[found.axis]
                last = found.high + (size - 1) * found.step
                indices[dim] = Run(found.start, size, found.step, may_pass_end=last >= length)
            else:
                return transform
        if not runs or math.prod(shape[axis] for axis in runs) != math.prod(shape):
            return transform

        # As in NumPy, the arrays' axes come first unless the arrays and scalars stand side by side.
        sliced = [dim for dim in range(len(indices)) if dim not in picked]
        place = picked[0] if picked[-1] - picked[0] < len(picked) else 0
        order = [*sliced[:place], *(runs[axis] for axis in sorted(runs)), *sliced[place:]]
        sizes = [indices[dim].size for dim in sliced]
        return Sliced(
            indices, [sorted(order).index(dim) for dim in order], [*sizes[:place], *shape, *sizes[place:]]
        )
