"""The structure of a kernel's equations, in the same terms for every version of JAX."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax

from trivet.replacement import PLATFORM_NAME

Equation = Any
Atom = Any  # a variable or a literal

READS = {"get", "masked_load"}
WRITES = {"swap", "addupdate", "masked_swap"}
CALLS = {"jit", "closed_call", "call", "eval_jaxpr", "remat2", "custom_jvp_call", "custom_vjp_call"}


@dataclass(frozen=True)
class Body:
    """A jaxpr. An open one has no values for its constants, so they are its first parameters."""

    constants: dict[Atom, Any]
    parameters: Sequence[Atom]
    equations: Sequence[Equation]
    results: Sequence[Atom]

    @staticmethod
    def of(jaxpr: Any, is_open: bool = False) -> "Body":
        constants = () if is_open else getattr(jaxpr, "consts", ())
        jaxpr = getattr(jaxpr, "jaxpr", jaxpr)
        variables = [*jaxpr.constvars, *jaxpr.invars]
        named = dict(zip(variables, constants, strict=False))
        return Body(named, variables[len(constants) :], jaxpr.eqns, jaxpr.outvars)


@dataclass(frozen=True)
class Access:
    """The operands of a read or a write. Transforms are indexers, reshapes and the like."""

    ref: Any
    transforms: Sequence[Any]
    value: Any = None  # what a write stores, or what a masked read gives elsewhere
    mask: Any = None

    @staticmethod
    def of(equation: Equation, operands: Sequence[Any]) -> "Access":
        name = equation.primitive.name
        if name == "masked_load":
            ref, transforms, mask, other = equation.params["args_tree"].unflatten(operands)
            return Access(ref, transforms, other, mask)
        if name == "masked_swap":
            return Access(*equation.params["args_tree"].unflatten(operands))
        values = operands[1 : 1 if name == "get" else 2]
        transforms = jax.tree.unflatten(equation.params["tree"], operands[1 + len(values) :])
        return Access(operands[0], transforms or (), *values)


def kind_of(item: Any) -> str:
    """Tells apart the transforms and block dimensions of JAX, whose classes are private."""
    return type(item).__name__


def takes_all(transform: Any) -> bool:
    """Whether it is an indexer like `...`."""
    return kind_of(transform) == "NDIndexer" and all(
        kind_of(index) == "Slice"
        and all(isinstance(number, int) for number in (index.start, index.size))
        and (index.start, index.size) == (0, length)
        for index, length in zip(transform.indices, transform.shape, strict=True)
    )


def is_print(equation: Equation) -> bool:
    """These take a ref for its contents."""
    return equation.primitive.name in ("debug_print", "debug_callback")


def _branches(equation: Equation) -> Sequence[Any]:
    """Of `lax.platform_dependent`, only the branch that Trivet takes."""
    branches, platforms = equation.params["branches"], equation.params.get("branches_platforms")
    for wanted in (PLATFORM_NAME, None, "cpu") if platforms else ():
        for branch, names in zip(branches, platforms, strict=True):
            if wanted in (names or (None,)):
                return [branch]
    return list(branches)


def regions_of(equation: Equation, operands: Sequence[Any]) -> list[tuple[Body, Sequence[Any]]]:
    """The bodies of a call, a loop or a branch, each with the operands of its leading parameters."""
    name, settings = equation.primitive.name, equation.params
    if name == "cond":
        return [(Body.of(branch), operands[1:]) for branch in _branches(equation)]
    if name == "while":
        tests = settings["cond_nconsts"]
        state = operands[tests + settings["body_nconsts"] :]
        return [
            (Body.of(settings["cond_jaxpr"]), [*operands[:tests], *state]),
            (Body.of(settings["body_jaxpr"]), operands[tests:]),
        ]
    if name == "run_scoped":
        return [(Body.of(settings["jaxpr"], is_open=True), operands)]
    if name in CALLS or name in ("scan", "run_state"):
        return [(Body.of(settings["jaxpr" if "jaxpr" in settings else "call_jaxpr"]), operands)]
    return []


def split_scan(equation: Equation, operands: Sequence[Any]) -> list[list[Any]]:
    """Its invariants, its state, and the arrays whose rows it takes."""
    settings = equation.params
    if "ft_in" in settings:
        return [list(group) for group in settings["ft_in"].update(operands).unpack()]
    first, end = settings["num_consts"], settings["num_consts"] + settings["num_carry"]
    return [list(group) for group in (operands[:first], operands[first:end], operands[end:])]


def written_operands(equation: Equation) -> set[int]:
    """The positions of the refs that it may write."""
    if equation.primitive.name in WRITES:
        return {0}
    written = set()
    for body, positions in regions_of(equation, range(len(equation.invars))):
        inner = {each.invars[i] for each in body.equations for i in written_operands(each)}
        written |= {i for i, parameter in zip(positions, body.parameters, strict=False) if parameter in inner}
    return written


def queried_axis(equation: Equation, axes: dict[Any, int]) -> int | None:
    """The grid axis that it asks about, if any. `axes` has the kernel's numbers and names for them."""
    name = equation.primitive.name
    if name in ("program_id", "num_programs"):
        return axes[equation.params["axis"]]
    if name != "axis_index":
        return None
    names = equation.params["axis_name"]
    return axes.get(names[0] if isinstance(names, tuple) and len(names) == 1 else names)
