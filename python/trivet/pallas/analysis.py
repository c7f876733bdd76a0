"""Finds how a kernel uses its refs, by abstract interpretation with constant propagation.

With some program ids known, `pl.when(pl.program_id(2) == 0)` is decided. That shows whether the first step
along an axis needs what a ref held before.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax.extend.core import Literal

from trivet.pallas.equations import (
    CALLS,
    READS,
    WRITES,
    Access,
    Body,
    Equation,
    is_print,
    queried_axis,
    regions_of,
    split_scan,
    takes_all,
)

FOLDED: dict[str, Any] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "not": np.invert,
    "convert_element_type": np.asarray,
}


@dataclass(frozen=True)
class Fact:
    """What is known of an array."""

    axes: frozenset[int] = frozenset()  # of the grid, whose ids it is computed from
    constant: Any = None  # of an integer or boolean scalar
    is_id: bool = False  # it is the program id of its one axis


@dataclass(eq=False)
class Usage:
    """What one grid step does with a ref."""

    is_read: bool = False
    is_written: bool = False
    is_live: bool = False  # it may read what was there before
    is_overwritten: bool = False  # it certainly writes every element
    write_axes: frozenset[int] = frozenset()  # of the grid, whose ids choose the elements that it writes
    content_axes: frozenset[int] = frozenset()


def _axes_of(facts: Any) -> frozenset[int]:
    return frozenset().union(*(fact.axes for fact in jax.tree.leaves(facts) if isinstance(fact, Fact)))


def _is_integer_scalar(aval: Any) -> bool:
    return aval.shape == () and isinstance(aval.dtype, np.dtype) and aval.dtype.kind in "biu"


def _without_constants(facts: Sequence[Any]) -> list[Any]:
    return [Fact(fact.axes) if isinstance(fact, Fact) else fact for fact in facts]


class Analysis:
    """`ids` has each grid axis's program id, or None; `axes` has the kernel's numbers and names for them."""

    def __init__(self, ids: Sequence[int | None], axes: dict[Any, int]) -> None:
        self.ids = [
            Fact(frozenset({a}), is_id=True) if i is None else Fact(constant=np.int32(i))
            for a, i in enumerate(ids)
        ]
        self._axes = axes
        self.branch_axes: frozenset[int] = frozenset()  # whose ids decide a branch or a loop's end
        self._overwritten: set[Usage] = set()  # on every path to here

    def usages(self, kernel: Body) -> list[Usage]:
        usages = [Usage() for _ in kernel.parameters]
        self.run(kernel, usages)
        for usage in self._overwritten:
            usage.is_overwritten = True
        return usages

    def run(self, body: Body, arguments: Sequence[Any]) -> list[Any]:
        facts = dict.fromkeys(body.constants, Fact()) | dict(zip(body.parameters, arguments, strict=True))

        def fact_of(atom: Any) -> Any:
            if not isinstance(atom, Literal):
                return facts[atom]
            aval: Any = atom.aval
            return Fact(constant=np.asarray(atom.val, aval.dtype) if _is_integer_scalar(aval) else None)

        atoms = [*body.results, *(atom for equation in body.equations for atom in equation.invars)]
        used = {atom for atom in atoms if not isinstance(atom, Literal)}
        for equation in body.equations:
            is_used = not used.isdisjoint(equation.outvars)
            results = self._apply(equation, [fact_of(atom) for atom in equation.invars], is_used)
            facts.update(zip(equation.outvars, results, strict=True))
        return [fact_of(atom) for atom in body.results]

    def _apply(self, equation: Equation, operands: list[Any], is_used: bool) -> list[Any]:
        name, count = equation.primitive.name, len(equation.outvars)
        if name in READS | WRITES:
            reads = is_used or name == "addupdate"  # an assignment is a swap whose result is not used
            return [self._access(Access.of(equation, operands), reads, writes=name in WRITES)] * count
        if (axis := queried_axis(equation, self._axes)) is not None:
            return [Fact() if name == "num_programs" else self.ids[axis]]
        if name in ("new_ref", "empty_ref"):
            return [self._local_ref()]
        if name == "freeze":
            return [Fact(operands[0].content_axes)]
        for ref in operands if is_print(equation) else ():
            if isinstance(ref, Usage):
                self._access(Access(ref, ()), reads=True, writes=False)
        if regions := regions_of(equation, operands):
            return self._enter(equation, operands, regions)
        aval = equation.outvars[0].aval if name in FOLDED else None
        if aval is not None and _is_integer_scalar(aval) and all(f.constant is not None for f in operands):
            return [
                Fact(constant=np.asarray(FOLDED[name](*(f.constant for f in operands))).astype(aval.dtype))
            ]
        return [Fact(_axes_of(operands))] * count

    def _local_ref(self) -> Usage:
        return Usage(content_axes=_axes_of(self.ids))

    def _access(self, access: Access, reads: bool, writes: bool) -> Fact:
        usage, axes = access.ref, _axes_of(access.transforms)
        for index in jax.tree.leaves(access.transforms):
            if isinstance(index, Usage):
                axes |= self._access(Access(index, ()), reads=True, writes=False).axes
        if reads:
            usage.is_read = True
            usage.is_live |= usage not in self._overwritten
        if writes:
            usage.is_written = True
            usage.write_axes |= axes
            if access.mask is None and all(map(takes_all, access.transforms)):
                self._overwritten.add(usage)
        return Fact(axes | usage.content_axes | _axes_of([access.value, access.mask]))

    def _enter(self, equation: Equation, operands: list[Any], regions: list[Any]) -> list[Any]:
        name = equation.primitive.name
        body, arguments = regions[0]
        if name in CALLS or name == "run_scoped":
            return self.run(
                body, [*arguments, *(self._local_ref() for _ in body.parameters[len(arguments) :])]
            )
        if name == "run_state":
            self.run(body, [each if isinstance(each, Usage) else self._local_ref() for each in arguments])
            return [each if isinstance(each, Usage) else Fact(_axes_of(self.ids)) for each in arguments]
        if name == "cond" and operands[0].constant is not None:
            return self.run(*regions[int(np.clip(operands[0].constant, 0, len(regions) - 1))])
        if name == "scan":
            invariants, *varying = split_scan(equation, operands)
            regions = [(body, invariants + _without_constants(varying[0] + varying[1]))]
        elif name == "while":
            regions = [(body, _without_constants(arguments)) for body, arguments in regions]

        before, results, ends = self._overwritten, [], []
        for region in regions:
            self._overwritten = set(before)
            results.append(self.run(*region))
            ends.append(self._overwritten)
        if name != "scan":
            self.branch_axes |= _axes_of(operands[0] if name == "cond" else results[0])
        self._overwritten = set.intersection(*ends) if name == "cond" else before
        return [Fact(_axes_of([operands, results]))] * len(equation.outvars)
