"""Windows of arrays, which may reach past an array's ends."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

Index = int | Array  # an int32 scalar, which is an int where it is known while tracing


def uninitialized(shape: Sequence[int], dtype: Any) -> Any:
    """What the interpreter has in memory that nothing wrote. None for a semaphore, which is never read."""
    if jnp.issubdtype(dtype, jax.dtypes.extended) and not jnp.issubdtype(dtype, jax.dtypes.prng_key):
        return None
    if jnp.issubdtype(dtype, jnp.inexact):
        return lax.full(shape, np.nan, dtype)
    is_signed = jnp.issubdtype(dtype, jnp.signedinteger)
    return lax.full(shape, -(1 << jax.dtypes.itemsize_bits(dtype) - 1) if is_signed else 0, dtype)


def as_index(number: Any) -> Index:
    return lax.convert_element_type(number, np.int32) if isinstance(number, jax.core.Tracer) else int(number)


def is_zero(index: Index) -> bool:
    return isinstance(index, int) and index == 0


def is_one(index: Index) -> bool:
    return isinstance(index, int) and index == 1


def wrap(index: Index, length: int) -> Index:
    """As in the interpreter, a negative index counts from the end."""
    if isinstance(index, int):
        return index + length * (index < 0)
    return lax.select(index < 0, index + length, index)


def clamp(index: Index, last: int) -> Index:
    if isinstance(index, int):
        return min(max(index, 0), last)
    return lax.clamp(np.int32(0), index, np.int32(last)) if last else 0


def as_arrays(starts: Sequence[Index]) -> list[Any]:
    return [np.int32(start) if isinstance(start, int) else start for start in starts]


def read(array: Array, starts: Sequence[Index], sizes: Sequence[int]) -> Array:
    """A window that does not fit is shifted inwards, here and in `write`."""
    if array.shape == tuple(sizes):
        return array
    return lax.dynamic_slice(array, as_arrays(starts), sizes, allow_negative_indices=False)


def write(array: Array, starts: Sequence[Index], window: Array) -> Array:
    if array.shape == window.shape:
        return window
    return lax.dynamic_update_slice(array, window, as_arrays(starts), allow_negative_indices=False)


def _shifted(array: Array, shifts: Sequence[Index], sizes: Sequence[int], fill: Array | None) -> Array:
    """With no fill, the elements at the edges repeat."""
    margins = [
        0 if is_zero(shift) and size <= length else size
        for shift, size, length in zip(shifts, sizes, array.shape, strict=True)
    ]
    if fill is None:
        padded = jnp.pad(array, [(margin, margin) for margin in margins], mode="edge")
    else:
        padded = lax.pad(array, fill, [(margin, margin, 0) for margin in margins])
    return read(padded, [shift + margin for shift, margin in zip(shifts, margins, strict=True)], sizes)


class Overhang:
    """A window that may reach past the ends, as the nearest one that fits and the shift between the two."""

    def __init__(
        self, shape: Sequence[int], starts: Sequence[Index], sizes: Sequence[int], repeats_edges: bool = False
    ) -> None:
        self.sizes = [min(size, length) for size, length in zip(sizes, shape, strict=True)]
        self.starts = [clamp(starts[axis], shape[axis] - size) for axis, size in enumerate(self.sizes)]
        self._wanted_sizes, self._repeats_edges = sizes, repeats_edges
        self._shifts = [wanted - start for wanted, start in zip(starts, self.starts, strict=True)]

    def extend(self, fitting: Array) -> Array:
        """The wanted window, from the one that fits."""
        fill = None if self._repeats_edges else uninitialized((), fitting.dtype)
        return self._unless_equal(fitting, lambda: _shifted(fitting, self._shifts, self._wanted_sizes, fill))

    def merge(self, fitting: Array, wanted: Array) -> Array:
        """The window that fits, with the elements that it shares with the wanted one replaced."""

        def merged() -> Array:
            back = [-shift for shift in self._shifts]
            is_shared = _shifted(jnp.ones(wanted.shape, bool), back, self.sizes, jnp.array(False))
            return lax.select(
                is_shared, _shifted(wanted, back, self.sizes, uninitialized((), wanted.dtype)), fitting
            )

        return self._unless_equal(wanted, merged)

    def _unless_equal(self, window: Array, otherwise: Callable[[], Array]) -> Array:
        """Most windows do fit, and a branch spares them the shift."""
        shifts = [shift for shift in self._shifts if not is_zero(shift)]
        if list(self._wanted_sizes) != self.sizes or any(isinstance(shift, int) for shift in shifts):
            return otherwise()
        if not shifts:
            return window
        fits = shifts[0] == 0
        for shift in shifts[1:]:
            fits &= shift == 0
        result: Array = lax.cond(fits, lambda: window, otherwise)
        return result
