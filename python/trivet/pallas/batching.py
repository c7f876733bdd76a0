"""Runs all steps along an axis at once, by `vmap`, where the axis splits every output into equal blocks:

    for i: y[i] = f(x[i])   =>   y = reshape(vmap(f)(reshape(x)))

Each operation then covers all blocks. That fills a GPU, and leaves a CPU's compiler to choose the tiles.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np
from jax import Array, lax

from trivet.pallas import windows
from trivet.pallas.call import Call, Split
from trivet.pallas.equations import Body, Equation, is_print, regions_of
from trivet.pallas.loops import LoopNest
from trivet.pallas.refs import Cell

# A batched value may have so many elements, or as many as twice the largest operand.
MOST_ELEMENTS = 1 << 26

# With these, a kernel's own blocks suit a CPU: they keep operands in the cache, and skip work.
KEEP_BLOCKS = {"dot_general", "conv_general_dilated", "cond", "while", "scan"}

# A CPU waits for the short rows of such a block's operands for longer than it multiplies them.
TINY_MATMUL_RESULTS = 32 * 64


def _equations(body: Body) -> Iterator[Equation]:
    for equation in body.equations:
        yield equation
        for inner, _ in regions_of(equation, equation.invars):
            yield from _equations(inner)


def _calls_host(equation: Equation) -> bool:
    return is_print(equation) or equation.primitive.name.endswith("callback")


def _splits(call: Call, axis: int) -> dict[Cell, Split] | None:
    """The arrays that the axis divides into its steps' blocks. None if two steps may need the same memory."""
    splits = {each.array: each.splits[axis] for each in call.operands if each.array and axis in each.splits}
    for operand in call.operands:
        if not operand.array:
            is_own = axis < operand.level or not operand.usage.is_written
        elif operand.array in splits:
            is_own = operand.splits.get(axis) == splits[operand.array] or not operand.is_needed
        else:
            is_own = not operand.usage.is_written
        if not is_own:
            return None
    return splits


def _possible_axes(call: Call, equations: Sequence[Equation]) -> list[int]:
    """The last axes come first, for as long as the batched values stay small enough."""
    values = [variable.aval for each in equations for variable in each.outvars]
    values += [call.kernel.parameters[each.position].aval for each in call.operands if not each.array]
    elements = max((math.prod(aval.shape) for aval in values), default=1)
    room = max([MOST_ELEMENTS, *(2 * each.array.value.size for each in call.operands if each.array)])
    axes: list[int] = []
    for axis, size in reversed(list(enumerate(call.grid))):
        if isinstance(size, int) and size > 1 and elements * size <= room and _splits(call, axis) is not None:
            axes.insert(0, axis)
            elements *= size
    return axes


def _is_plain(call: Call, axes: Sequence[int], names: set[str]) -> bool:
    """Whether batching leaves no loop and no indexing, but a program as one would write it without Pallas."""
    reduces = any(name.startswith(("reduce", "arg", "cum")) for name in names)
    for operand in call.operands:
        if not (operand.array and operand.mapping and operand.is_needed):
            continue
        # Rows that are padded, reduced and then cut would be stored in between.
        is_padded = any(operand.array.value.shape[d] % size for d, size in operand.splits.values())
        is_updated = operand.usage.is_written and not operand.usage.is_overwritten
        if (is_padded and reduces) or is_updated or not operand.axes <= operand.splits.keys():
            return False
    has_loop = any(axis not in axes and not windows.is_one(size) for axis, size in enumerate(call.grid))
    return not has_loop and KEEP_BLOCKS.isdisjoint(names)


def _has_tiny_matmuls(call: Call, axes: Sequence[int], equations: Sequence[Equation]) -> bool:
    """Whether batching makes large ones of them, and adds no gathers and no work that a step skips."""
    sizes = [each.outvars[0].aval.size for each in equations if each.primitive.name == "dot_general"]
    gathered = {axis for each in call.operands if each.mapping for axis in each.axes - each.splits.keys()}
    return 0 < max(sizes, default=0) <= TINY_MATMUL_RESULTS and (gathered | call.branch_axes).isdisjoint(axes)


def choose_axes(call: Call, has_threads: bool) -> list[int]:
    """`has_threads` is whether the device runs a loop's independent iterations in parallel."""
    equations = list(_equations(call.kernel))
    axes = [] if any(map(_calls_host, equations)) else _possible_axes(call, equations)
    names = {each.primitive.name for each in equations}
    gains = not has_threads or _is_plain(call, axes, names) or _has_tiny_matmuls(call, axes, equations)
    return axes if gains else []


def _resized(array: Array, dimension: int, length: int) -> Array:
    """Pads or cuts it at the end."""
    padding = [(0, length - size if d == dimension else 0, 0) for d, size in enumerate(array.shape)]
    if length <= array.shape[dimension]:
        return lax.slice_in_dim(array, 0, length, axis=dimension)
    return lax.pad(array, windows.uninitialized((), array.dtype), padding)


def _divide(array: Array, split: Split, count: int) -> Array:
    before, after = array.shape[: split.dimension], array.shape[split.dimension + 1 :]
    padded = _resized(array, split.dimension, count * split.block_size)
    return lax.reshape(padded, (*before, count, split.block_size, *after))


def _join(blocks: Array, split: Split, length: int) -> Array:
    return _resized(lax.collapse(blocks, split.dimension, split.dimension + 2), split.dimension, length)


def run_batched(call: Call, axes: Sequence[int], ids: dict[int, Array]) -> None:
    """`ids` are those of the axes that are batched already."""
    if len(ids) == len(axes):
        LoopNest(call, ids).run()
        return
    axis = axes[len(ids)]
    count, splits = int(call.grid[axis]), _splits(call, axis) or {}
    wholes = {cell: cell.value for cell in splits}
    written = list(
        dict.fromkeys(each.array for each in call.operands if each.array and each.usage.is_written)
    )

    def run_step(own_id: Array, blocks: list[Array]) -> Any:
        for cell, block in zip(splits, blocks, strict=True):
            cell.value = block
        run_batched(call, axes, ids | {axis: own_id})
        return [cell.value for cell in written]

    dimensions = [split.dimension for split in splits.values()]
    results = jax.vmap(run_step, (0, dimensions), [splits[cell].dimension for cell in written])(
        lax.iota(np.int32, count), [_divide(cell.value, split, count) for cell, split in splits.items()]
    )
    for cell, whole in wholes.items():
        cell.value = whole
    for cell, blocks in zip(written, results, strict=True):
        cell.value = _join(blocks, splits[cell], wholes[cell].shape[splits[cell].dimension])
