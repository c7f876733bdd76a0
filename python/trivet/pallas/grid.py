"""The loop nest over a grid.

An operand's *level* is the number of leading grid axes that its block depends on. The block is read once
those ids are known, stays in a cell while the other axes run, and is then written back:

    for (i, j):  c = empty;  for k: c = kernel(a[i, k], b[k, j], c);  out[i, j] = c

Neighbouring axes are collapsed into one loop, so that it has many iterations for the threads.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from jax import Array, lax

from trivet.pallas import refusals, windows
from trivet.pallas.analysis import Analysis, Usage
from trivet.pallas.blocks import Block
from trivet.pallas.equations import Body
from trivet.pallas.kernel import Carried, Step, new_ref
from trivet.pallas.refs import Cell, Ref
from trivet.pallas.windows import Index


@dataclass(eq=False)
class Operand:
    """One of the kernel's refs."""

    position: int
    usage: Usage
    array: Cell | None  # None for scratch
    mapping: Any = None  # None for scratch and prefetched scalars
    level: int = 0
    axes: frozenset[int] = frozenset()  # of the grid, along which steps write different elements


def _level_of(axes: frozenset[int]) -> int:
    return max(axes, default=-1) + 1


class LoopNest:
    def __init__(self, kernel: Body, grid: Sequence[Index], axes: dict[Any, int], scalar_count: int) -> None:
        self._kernel, self._grid, self._axes, self._scalar_count = kernel, grid, axes, scalar_count
        self._ids = [0 if isinstance(size, int) and size == 1 else None for size in grid]  # the constant ones
        self._usages: dict[tuple[int | None, ...], list[Usage]] = {}
        self.operands = [Operand(i, usage, None) for i, usage in enumerate(self._usages_at(self._ids))]
        self._refs: list[Any] = [None] * len(self.operands)

    def _usages_at(self, ids: Sequence[int | None]) -> list[Usage]:
        if tuple(ids) not in self._usages:
            self._usages[tuple(ids)] = Analysis(ids, self._axes).usages(self._kernel)
        return self._usages[tuple(ids)]

    def _first_step(self, operand: Operand, level: int) -> Usage:
        return self._usages_at(self._ids[:level] + [0] * len(self._grid[level:]))[operand.position]

    def _is_dead(self, operand: Operand, level: int) -> bool:
        """Whether the steps within a level replace all that the ref held, without reading it."""
        inner = self._grid[level:]
        first = self._first_step(operand, level)
        if first.is_live or not all(isinstance(size, int) for size in inner):
            return False
        last = self._usages_at(self._ids[:level] + [int(size) - 1 for size in inner])[operand.position]
        return first.is_overwritten or (last.is_overwritten and not operand.usage.is_live)

    def place_block(self, operand: Operand) -> None:
        analysis = Analysis(self._ids, self._axes)
        scalars = [each.usage for each in self.operands[: self._scalar_count]]
        index_map = Body.of(operand.mapping.index_map_jaxpr)
        indices = analysis.run(index_map, [*analysis.ids, *(Usage() for _ in scalars)])
        axes = frozenset[int]().union(*(index.axes for index in indices))
        operand.level = len(self._grid) if any(usage.is_written for usage in scalars) else _level_of(axes)
        operand.axes = axes | operand.usage.write_axes

    def place_scratch(self, operand: Operand, private_level: int) -> None:
        """Privatisation: scratch starts anew as deep in the nest as it carries nothing from step to step."""

        def starts_anew(level: int) -> bool:
            first = self._first_step(operand, level)
            return not operand.usage.is_live or (first.is_overwritten and not first.is_live)

        levels = range(len(self._grid), private_level, -1)
        operand.level = next((level for level in levels if starts_anew(level)), private_level)
        operand.axes = frozenset(range(operand.level))

    def _loop_end(self, level: int) -> int:
        """A loop ends where a written block starts. Either all of its axes may be parallel, or none."""
        written = [operand for operand in self.operands if operand.usage.is_written]
        kinds = set()
        for axis in range(level, len(self._grid)):
            if self._ids[axis] is None:
                kinds.add(isinstance(self._grid[axis], int) and all(axis in each.axes for each in written))
            if len(kinds) > 1 or (axis > level and any(each.level == axis for each in written)):
                return axis
        return len(self._grid)

    def _open(self, operand: Operand, step: Step) -> Block | None:
        """Makes the operand's ref. Gives the block that must be written back, if any."""
        aval = self._kernel.parameters[operand.position].aval
        if not operand.mapping or not operand.array:
            self._refs[operand.position] = Ref.to(operand.array.value) if operand.array else new_ref(aval)
            return None
        arguments = [np.int32(i) if isinstance(i, int) else i for i in step.ids] + self._refs[
            : self._scalar_count
        ]
        indices = step.run(Body.of(operand.mapping.index_map_jaxpr), arguments)
        block = Block(operand.mapping.block_shape, indices, operand.array.value.shape)
        if not operand.usage.is_written:
            self._refs[operand.position] = block.view(operand.array.value)
            return None
        is_dead = self._is_dead(operand, operand.level)
        self._refs[operand.position] = (
            new_ref(aval) if is_dead else Ref.to(block.view(operand.array.value).get())
        )
        return block

    def run(self, ids: Sequence[Index] = (), outer_level: int = -1) -> None:
        """Runs the steps that start with these ids."""
        level = len(ids)
        step = Step([*ids, *[0] * (len(self._grid) - level)], self._grid, self._axes)
        blocks = {each: self._open(each, step) for each in self.operands if outer_level < each.level <= level}
        if level == len(self._grid):
            step.run(self._kernel, self._refs)
        else:
            self._loop(ids, self._grid[level : self._loop_end(level)])
        for operand, block in blocks.items():
            if block and operand.array:
                operand.array.value = block.store(operand.array.value, self._refs[operand.position].get())

    def _loop(self, ids: Sequence[Index], sizes: Sequence[Index]) -> None:
        cells = [
            self._refs[each.position].cell if each.level <= len(ids) else each.array
            for each in self.operands
            if each.usage.is_written
        ]
        carried = Carried([cell for cell in cells if cell])
        count = math.prod(size if isinstance(size, int) else lax.max(size, np.int32(0)) for size in sizes)
        if isinstance(count, int) and count == 1:
            self.run([*ids, *[0] * len(sizes)], len(ids))
            return

        def iterate(state: Any) -> Any:
            number, values = state
            _, values = carried.during(values, lambda: self.run([*ids, *_digits(number, sizes)], len(ids)))
            return number + 1, values

        carried.set(lax.while_loop(lambda state: state[0] < count, iterate, (np.int32(0), carried.get()))[1])


def _digits(number: Array, sizes: Sequence[Index]) -> list[Index]:
    digits: list[Index] = [0] * len(sizes)
    first, *others = [axis for axis, size in enumerate(sizes) if not isinstance(size, int) or size > 1]
    for axis in reversed(others):
        size = lax.convert_element_type(sizes[axis], np.int32)
        number, digits[axis] = lax.div(number, size), lax.rem(number, size)
    digits[first] = number
    return digits


def _axes_of(grid_mapping: Any) -> dict[Any, int]:
    """A kernel numbers and names only the axes that vmap has not added."""
    own = [axis for axis in range(len(grid_mapping.grid)) if axis not in grid_mapping.vmapped_dims]
    return dict(enumerate(own)) | dict(zip(grid_mapping.grid_names or (), own, strict=False))


def _private_level(grid_mapping: Any, compiler_params: Any) -> int:
    """How many leading axes come from vmap or are declared parallel, so that no scratch passes along them."""
    declared = iter(getattr(compiler_params, "dimension_semantics", None) or ())
    for axis in range(len(grid_mapping.grid)):
        if axis not in grid_mapping.vmapped_dims and "parallel" not in str(next(declared, "")).lower():
            return axis
    return len(grid_mapping.grid)


def run_grid(has_rule: refusals.HasRule, *arguments: Array, **call: Any) -> list[Array]:
    """Takes the operands and the parameters of a `pallas_call`."""
    grid_mapping, kernel = call["grid_mapping"], Body.of(call["jaxpr"])
    axes = _axes_of(grid_mapping)
    refusals.check_call(call["jaxpr"], grid_mapping, call.get("mesh"))
    refusals.check_body(kernel, axes, has_rule)

    remaining = iter(arguments)
    grid = [
        size if isinstance(size, int) else windows.as_index(next(remaining)) for size in grid_mapping.grid
    ]
    inputs = [Cell(array) for array in remaining]
    donors = {output: donor for donor, output in call["input_output_aliases"]}
    outputs = [
        inputs[donors[i]] if i in donors else new_ref(mapping.array_aval).cell
        for i, mapping in enumerate(grid_mapping.block_mappings_output)
    ]
    if any(map(windows.is_zero, grid)):
        return [cell.value for cell in outputs]

    nest = LoopNest(kernel, grid, axes, grid_mapping.num_index_operands)
    mappings = [None] * grid_mapping.num_index_operands + list(grid_mapping.block_mappings)
    for operand, cell, mapping in zip(nest.operands, inputs + outputs, mappings, strict=False):
        operand.array, operand.mapping = cell, mapping
        if mapping:
            nest.place_block(operand)
    for operand in nest.operands[len(mappings) :]:
        nest.place_scratch(operand, _private_level(grid_mapping, call["compiler_params"]))
    # An input is read where its output's elements are written, so that the old array need not be kept.
    for output, donor in donors.items():
        pair = nest.operands[donor], nest.operands[len(inputs) + output]
        if pair[0].mapping and (pair[0].usage.is_read or pair[0].usage.is_written):
            level = max(_level_of(each.axes) for each in pair)
            for each in pair:
                each.level = max(each.level, level)
    with grid_mapping.trace_env():
        nest.run()
    return [cell.value for cell in outputs]
