"""Refs as windows of variables, and their reads and writes as slices and updates."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax import Array, lax

from trivet.pallas import windows
from trivet.pallas.equations import kind_of, takes_all
from trivet.pallas.progressions import Run, Sliced
from trivet.pallas.windows import Index


@dataclass(eq=False)
class Cell:
    """A variable that holds an array while a kernel is traced."""

    value: Array


@dataclass(frozen=True)
class Ref:
    """A window of a cell. Narrowing it only adds to its starts, so a part of a block is read in place."""

    cell: Cell
    starts: Sequence[Index]
    sizes: Sequence[int]
    axes: Sequence[int]  # those of the cell that are not squeezed

    @staticmethod
    def to(value: Array) -> "Ref":
        shape = np.shape(value)
        return Ref(Cell(value), [0] * len(shape), shape, range(len(shape)))

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.sizes[axis] for axis in self.axes)

    def get(self) -> Array:
        return lax.reshape(windows.read(self.cell.value, self.starts, self.sizes), self.shape)

    def set(self, value: Array) -> None:
        self.cell.value = windows.write(self.cell.value, self.starts, lax.reshape(value, tuple(self.sizes)))

    def narrow(self, starts: Sequence[Index], sizes: Sequence[int], keeps: Sequence[bool]) -> "Ref":
        new_starts, new_sizes = list(self.starts), list(self.sizes)
        for axis, start, size in zip(self.axes, starts, sizes, strict=True):
            if not windows.is_zero(start):
                new_starts[axis] = start if windows.is_zero(new_starts[axis]) else new_starts[axis] + start
            new_sizes[axis] = size
        return Ref(
            self.cell, new_starts, new_sizes, [a for a, keep in zip(self.axes, keeps, strict=True) if keep]
        )


@dataclass(frozen=True)
class View:
    """What remains of a transform once its window is known."""

    get: Callable[[Array], Array]
    put: Callable[[Array, Array], Array]  # the window, with new contents for the view
    add: Callable[[Array, Array], Array] | None = None  # where the view may repeat elements


def _start_within(index: Any, length: int, size: int) -> Index:
    """As in the interpreter, a window is shifted inwards."""
    return windows.clamp(windows.wrap(windows.as_index(index), length), length - size)


def _is_slice(index: Any) -> bool:
    return isinstance(index, Run) or kind_of(index) == "Slice"


def _index(ref: Ref, indexer: Any, is_masked: bool) -> tuple[Ref, list[View]]:
    """The smallest window that has the elements, and the views that pick them from it."""
    has_arrays = any(not _is_slice(index) and np.ndim(index) for index in indexer.indices)
    starts, sizes, keeps, picks, overhanging = [], [], [], [], []
    for axis, (index, length) in enumerate(zip(indexer.indices, ref.shape, strict=True)):
        pick: Any
        if _is_slice(index):
            size, pick = max((index.size - 1) * index.stride + 1, 0), slice(None, None, index.stride)
            is_run = isinstance(index, Run)
            is_exact = is_run or is_masked
            start = windows.as_index(index.start) if is_exact else _start_within(index.start, length, size)
            overhanging += [axis] * (index.may_pass_end if is_run else is_masked)
        elif np.ndim(index):
            start, size, pick = 0, length, index
        else:
            # Beside arrays, a scalar decides where their axes go in the result.
            start, size, pick = _start_within(index, length, 1), 1, 0 if has_arrays else None
        starts.append(start)
        sizes.append(size)
        keeps.append(pick is not None)
        picks += [pick] * keeps[-1]

    views = []
    if overhanging:
        kept = [axis for axis, keep in enumerate(keeps) if keep]
        overhang = windows.Overhang(
            [ref.shape[a] if a in overhanging else sizes[a] for a in kept],
            [starts[a] if a in overhanging else 0 for a in kept],
            [sizes[a] for a in kept],
            repeats_edges=isinstance(indexer, Sliced),  # as a gather clamps its indices
        )
        for axis, start, size in zip(kept, overhang.starts, overhang.sizes, strict=True):
            if axis in overhanging:
                starts[axis], sizes[axis] = start, size
        views.append(View(overhang.extend, overhang.merge))
    if has_arrays or any(pick.step > 1 for pick in picks):
        key = tuple(picks)
        views.append(
            View(lambda x: x[key], lambda x, new: x.at[key].set(new), lambda x, more: x.at[key].add(more))
        )
    return ref.narrow(starts, sizes, keeps), views


def _bitcast(x: Array, dtype: Any) -> Array:
    """As on a TPU, a wider element is made of neighbours along the second last axis."""
    ratio = jax.dtypes.itemsize_bits(dtype) / jax.dtypes.itemsize_bits(x.dtype)
    if ratio > 1:
        x = x.reshape(*x.shape[:-2], -1, int(ratio), x.shape[-1]).swapaxes(-1, -2)
    y = lax.bitcast_convert_type(x, dtype)
    return y.swapaxes(-1, -2).reshape(*x.shape[:-2], -1, x.shape[-1]) if ratio < 1 else y


def _reshaped(shape: Sequence[int]) -> View:
    return View(lambda x: x.reshape(shape), lambda x, new: new.reshape(x.shape))


def _transposed(order: Sequence[int]) -> View:
    return View(lambda x: x.transpose(order), lambda _, new: new.transpose(np.argsort(order)))


def _resolve(ref: Ref, transform: Any, is_masked: bool) -> tuple[Ref, list[View]]:
    if isinstance(transform, Sliced):
        ref, views = _index(ref, transform, is_masked)
        return ref, [*views, _transposed(transform.permutation), _reshaped(transform.shape)]
    if kind_of(transform) == "NDIndexer":
        return (ref, []) if takes_all(transform) else _index(ref, transform, is_masked)
    if kind_of(transform) == "ReshapeTransform":
        return ref, [_reshaped(transform.shape)]
    if kind_of(transform) == "TransposeTransform":
        return ref, [_transposed(transform.permutation)]
    return ref, [View(lambda x: _bitcast(x, transform.dtype), lambda x, new: _bitcast(new, x.dtype))]


def read(ref: Ref, transforms: Sequence[Any], is_masked: bool) -> Array:
    """The slices of a masked access may reach past the ref's ends."""
    for transform in transforms:
        ref, views = _resolve(ref, transform, is_masked)
        for view in views:
            ref = Ref.to(view.get(ref.get()))
    return ref.get()


def write(ref: Ref, transforms: Sequence[Any], value: Array, is_masked: bool, adds: bool = False) -> None:
    outer: list[tuple[Ref, View, Ref]] = []
    for transform in transforms:
        ref, views = _resolve(ref, transform, is_masked)
        for view in views:
            outer.append((ref, view, Ref.to(view.get(ref.get()))))
            ref = outer[-1][2]
    if adds and outer and outer[-1][2] is ref and (add := outer[-1][1].add):
        ref = outer.pop()[0]
        ref.set(add(ref.get(), value))
    else:
        ref.set(ref.get() + value if adds else value)
    for window, view, viewed in reversed(outer):
        window.set(view.put(window.get(), viewed.get()))
