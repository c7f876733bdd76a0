"""The block that a BlockSpec picks from an array."""

import itertools
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from jax import Array, lax

from trivet.pallas import windows
from trivet.pallas.equations import kind_of
from trivet.pallas.refs import Cell, Ref


class Block:
    """A block at an array's end may be partial. It is then padded as it is read, and cut as it is written."""

    def __init__(self, dimensions: Sequence[Any], indices: Sequence[Any], shape: Sequence[int]) -> None:
        self._shape = shape
        self._sizes = [getattr(dimension, "block_size", 1) for dimension in dimensions]
        self._axes = [axis for axis, dimension in enumerate(dimensions) if kind_of(dimension) != "Squeezed"]
        self._partial_axes = [axis for axis, size in enumerate(self._sizes) if size and shape[axis] % size]
        self._starts: list[windows.Index] = []
        is_unaligned = False  # and so may reach past the ends by any amount
        for axis, (dimension, index) in enumerate(
            zip(dimensions, map(windows.as_index, indices), strict=True)
        ):
            if kind_of(dimension) == "Element":
                self._starts.append(index - dimension.padding[0])
                is_unaligned |= any(dimension.padding) or axis in self._partial_axes
            else:
                size = self._sizes[axis]
                number = windows.wrap(index, -(-shape[axis] // max(size, 1)))
                self._starts.append(number * size if size > 1 else number)
        self._overhang = windows.Overhang(shape, self._starts, self._sizes) if is_unaligned else None

    def view(self, array: Array) -> Ref:
        """For reading, in place where that is possible."""
        if self._overhang:
            padded = self._overhang.extend(windows.read(array, self._overhang.starts, self._overhang.sizes))
        elif self._partial_axes:
            padded = self._for_extent(lambda sizes: self._pad(windows.read(array, self._starts, sizes)))
        else:
            return Ref(Cell(array), self._starts, self._sizes, self._axes)
        return Ref(Cell(padded), [0] * padded.ndim, self._sizes, self._axes)

    def store(self, array: Array, contents: Array) -> Array:
        contents = lax.reshape(contents, tuple(self._sizes))
        if overhang := self._overhang:
            old = windows.read(array, overhang.starts, overhang.sizes)
            return windows.write(array, overhang.starts, overhang.merge(old, contents))
        corner = [0] * contents.ndim
        return self._for_extent(
            lambda sizes: windows.write(array, self._starts, windows.read(contents, corner, sizes))
        )

    def _pad(self, part: Array) -> Array:
        padding = [(0, size - length, 0) for size, length in zip(self._sizes, part.shape, strict=True)]
        if part.shape == tuple(self._sizes):
            return part
        return lax.pad(part, windows.uninitialized((), part.dtype), padding)

    def _for_extent(self, work: Callable[[list[int]], Array]) -> Array:
        """Branches on the sizes of the part within the array, so that blocks write no common element."""
        choices = [[min(size, length)] for size, length in zip(self._sizes, self._shape, strict=True)]
        branch: Any = np.int32(0)
        for axis in self._partial_axes:
            length, size, start = self._shape[axis], self._sizes[axis], self._starts[axis]
            is_last = start > length - size
            if length < size:
                continue
            if isinstance(is_last, bool):
                choices[axis] = [length % size if is_last else size]
            else:
                choices[axis].append(length % size)
                branch = branch * np.int32(2) + is_last.astype(np.int32)
        branches = [partial(work, list(sizes)) for sizes in itertools.product(*choices)]
        result: Array = lax.switch(branch, branches)
        return result
