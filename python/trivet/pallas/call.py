"""A `pallas_call`'s operands, and how each depends on the axes of its grid."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from jax import Array

from trivet.pallas import windows
from trivet.pallas.analysis import Analysis, Usage
from trivet.pallas.equations import Body, kind_of
from trivet.pallas.kernel import new_ref
from trivet.pallas.refs import Cell


class Split(NamedTuple):
    """A dimension of an array whose blocks are numbered by a program id, and all visited."""

    dimension: int
    block_size: int


@dataclass(eq=False)
class Operand:
    """One of the kernel's refs."""

    position: int
    usage: Usage
    array: Cell | None = None  # None for scratch; an output shares that of the input that it aliases
    mapping: Any = None  # None for scratch and prefetched scalars
    level: int = 0  # how many leading axes choose its block
    axes: frozenset[int] = frozenset()  # along which steps take other blocks, or write other elements
    splits: dict[int, Split] = field(default_factory=dict)  # by axis

    @property
    def is_needed(self) -> bool:
        """Index maps may read the prefetched scalars."""
        return self.usage.is_read or self.usage.is_written or not self.mapping


def axes_of(grid_mapping: Any) -> dict[Any, int]:
    """By the kernel's numbers and names, which leave out the axes that vmap has added."""
    own = [axis for axis in range(len(grid_mapping.grid)) if axis not in grid_mapping.vmapped_dims]
    return dict(enumerate(own)) | dict(zip(grid_mapping.grid_names or (), own, strict=False))


def _level_of(axes: frozenset[int]) -> int:
    return max(axes, default=-1) + 1


def _private_level(grid_mapping: Any, compiler_params: Any) -> int:
    """How many leading axes come from vmap or are declared parallel, so that no scratch passes along them."""
    declared = iter(getattr(compiler_params, "dimension_semantics", None) or ())
    for axis in range(len(grid_mapping.grid)):
        if axis not in grid_mapping.vmapped_dims and "parallel" not in str(next(declared, "")).lower():
            return axis
    return len(grid_mapping.grid)


class Call:
    def __init__(self, arguments: Sequence[Array], parameters: dict[str, Any]) -> None:
        grid_mapping, remaining = parameters["grid_mapping"], iter(arguments)
        self.kernel, self.axes = Body.of(parameters["jaxpr"]), axes_of(grid_mapping)
        self.scalar_count: int = grid_mapping.num_index_operands
        self.grid = [
            n if isinstance(n, int) else windows.as_index(next(remaining)) for n in grid_mapping.grid
        ]
        self._ids = [0 if windows.is_one(n) else None for n in self.grid]  # the constant ones
        analysis = Analysis(self._ids, self.axes)
        self._usages = {tuple(self._ids): analysis.usages(self.kernel)}
        self.operands = [Operand(*pair) for pair in enumerate(self._usages_at(self._ids))]
        self.branch_axes = analysis.branch_axes

        inputs = [Cell(array) for array in remaining]
        donors = {output: donor for donor, output in parameters["input_output_aliases"]}
        self.outputs = [
            inputs[donors[i]] if i in donors else new_ref(mapping.array_aval).cell
            for i, mapping in enumerate(grid_mapping.block_mappings_output)
        ]
        mappings = [None] * self.scalar_count + list(grid_mapping.block_mappings)
        for operand, cell, mapping in zip(self.operands, inputs + self.outputs, mappings, strict=False):
            operand.array, operand.mapping = cell, mapping
            if mapping and operand.is_needed:
                self._place_block(operand)
        for operand in self.operands[len(mappings) :]:
            self._place_scratch(operand, _private_level(grid_mapping, parameters["compiler_params"]))
        for output, donor in donors.items():
            self._place_alias(self.operands[donor], self.operands[len(inputs) + output])

    def is_dead(self, operand: Operand) -> bool:
        """Whether the steps that share its block replace all that it held, without reading that."""
        inner = self.grid[operand.level :]
        first = self._first_step(operand, operand.level)
        if first.is_live or not all(isinstance(size, int) for size in inner):
            return False
        last = self._usages_at(self._ids[: operand.level] + [int(size) - 1 for size in inner])
        return first.is_overwritten or (last[operand.position].is_overwritten and not operand.usage.is_live)

    def _usages_at(self, ids: Sequence[int | None]) -> list[Usage]:
        if tuple(ids) not in self._usages:
            self._usages[tuple(ids)] = Analysis(ids, self.axes).usages(self.kernel)
        return self._usages[tuple(ids)]

    def _first_step(self, operand: Operand, level: int) -> Usage:
        return self._usages_at(self._ids[:level] + [0] * len(self.grid[level:]))[operand.position]

    def _place_block(self, operand: Operand) -> None:
        analysis = Analysis(self._ids, self.axes)
        scalars = self.operands[: self.scalar_count]
        indices = analysis.run(
            Body.of(operand.mapping.index_map_jaxpr), analysis.ids + [Usage() for _ in scalars]
        )
        axes = frozenset[int]().union(*(index.axes for index in indices))
        operand.level = len(self.grid) if any(each.usage.is_written for each in scalars) else _level_of(axes)
        operand.axes = axes | operand.usage.write_axes
        for dimension, (index, block) in enumerate(zip(indices, operand.mapping.block_shape, strict=True)):
            size, length = getattr(block, "block_size", 1), operand.mapping.array_aval.shape[dimension]
            count = self.grid[min(index.axes)] if index.is_id and kind_of(block) != "Element" else None
            if isinstance(count, int) and (count - 1) * size < length <= count * size:
                operand.splits[min(index.axes)] = Split(dimension, size)

    def _place_scratch(self, operand: Operand, private_level: int) -> None:
        """Privatisation: scratch starts anew as deep in the nest as it carries nothing from step to step."""

        def starts_anew(level: int) -> bool:
            first = self._first_step(operand, level)
            return not operand.usage.is_live or (first.is_overwritten and not first.is_live)

        levels = range(len(self.grid), private_level, -1)
        operand.level = next((level for level in levels if starts_anew(level)), private_level)
        operand.axes = frozenset(range(operand.level))

    def _place_alias(self, donor: Operand, output: Operand) -> None:
        """The input is read where the output's elements are written, so the old array need not be kept."""
        if donor.mapping and donor.is_needed:
            donor.level = output.level = max(donor.level, output.level, _level_of(donor.axes | output.axes))
