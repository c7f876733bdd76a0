"""The loop nest over a grid.

An operand's *level* is the number of leading grid axes that its block depends on. The block is read once
those ids are known, stays in a cell while the other axes run, and is then written back:

    for (i, j):  c = empty;  for k: c = kernel(a[i, k], b[k, j], c);  out[i, j] = c

Neighbouring axes are collapsed into one loop, so that it has many iterations for the threads.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from jax import Array, lax

from trivet.pallas.blocks import Block
from trivet.pallas.call import Call, Operand
from trivet.pallas.equations import Body
from trivet.pallas.kernel import Carried, Step, new_ref
from trivet.pallas.refs import Ref
from trivet.pallas.windows import Index, as_arrays, is_one


class LoopNest:
    """`batched` has the ids of the axes that need no loop, along which the arrays have been split."""

    def __init__(self, call: Call, batched: dict[int, Array]) -> None:
        self._call, self._batched = call, batched
        self._sizes = [1 if axis in batched else size for axis, size in enumerate(call.grid)]
        self._written = [operand for operand in call.operands if operand.usage.is_written]
        self._refs: list[Any] = [None] * len(call.operands)

    def run(self, ids: Sequence[Index] = (), outer_level: int = -1) -> None:
        """Runs the steps that start with these ids."""
        call, level = self._call, len(ids)
        all_ids = [
            self._batched.get(axis, ids[axis] if axis < level else 0) for axis in range(len(call.grid))
        ]
        step = Step(all_ids, call.grid, call.axes)
        opened = [each for each in call.operands if each.is_needed and outer_level < each.level <= level]
        blocks = {each: self._open(each, step) for each in opened}
        if level == len(call.grid):
            step.run(call.kernel, self._refs)
        else:
            self._loop(ids, self._sizes[level : self._loop_end(level)])
        for operand, block in blocks.items():
            if block and operand.array:
                operand.array.value = block.store(operand.array.value, self._refs[operand.position].get())

    def _open(self, operand: Operand, step: Step) -> Block | None:
        """Makes the operand's ref. Gives the block that must be written back, if any."""
        aval = self._call.kernel.parameters[operand.position].aval
        if not operand.mapping or not operand.array:
            self._refs[operand.position] = Ref.to(operand.array.value) if operand.array else new_ref(aval)
            return None
        arguments = as_arrays(step.ids) + self._refs[: self._call.scalar_count]
        indices = step.run(Body.of(operand.mapping.index_map_jaxpr), arguments)
        for axis in self._batched.keys() & operand.splits.keys():
            indices[operand.splits[axis].dimension] = 0
        block = Block(operand.mapping.block_shape, indices, operand.array.value.shape)
        if not operand.usage.is_written:
            self._refs[operand.position] = block.view(operand.array.value)
            return None
        is_dead = self._call.is_dead(operand)
        self._refs[operand.position] = (
            new_ref(aval) if is_dead else Ref.to(block.view(operand.array.value).get())
        )
        return block

    def _loop_end(self, level: int) -> int:
        """A loop ends where a written block starts. Either all of its axes may be parallel, or none."""
        kinds = set()
        for axis, size in enumerate(self._sizes[level:], level):
            if not is_one(size):
                kinds.add(isinstance(size, int) and all(axis in each.axes for each in self._written))
            if len(kinds) > 1 or (axis > level and any(each.level == axis for each in self._written)):
                return axis
        return len(self._sizes)

    def _loop(self, ids: Sequence[Index], sizes: Sequence[Index]) -> None:
        if all(map(is_one, sizes)):
            self.run([*ids, *[0] * len(sizes)], len(ids))
            return
        cells = [
            self._refs[each.position].cell if each.level <= len(ids) else each.array for each in self._written
        ]
        carried = Carried([cell for cell in cells if cell])
        count = math.prod(size if isinstance(size, int) else lax.max(size, np.int32(0)) for size in sizes)

        def iterate(state: Any) -> Any:
            number, values = state
            _, values = carried.during(values, lambda: self.run([*ids, *_digits(number, sizes)], len(ids)))
            return number + 1, values

        carried.set(lax.while_loop(lambda state: state[0] < count, iterate, (np.int32(0), carried.get()))[1])


def _digits(number: Array, sizes: Sequence[Index]) -> list[Index]:
    digits: list[Index] = [0] * len(sizes)
    first, *others = [axis for axis, size in enumerate(sizes) if not is_one(size)]
    for axis in reversed(others):
        size = lax.convert_element_type(sizes[axis], np.int32)
        number, digits[axis] = lax.div(number, size), lax.rem(number, size)
    digits[first] = number
    return digits
