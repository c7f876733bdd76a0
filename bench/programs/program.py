"""What a benchmark program is, and the helpers that make its inputs."""

from collections.abc import Callable
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

import numpy as np

Random = np.random.Generator
Tree = Any  # arrays, nested in tuples, lists and dicts
Job = tuple[Callable[..., Tree], tuple[Tree, ...]]  # a function and its arguments
Builder = Callable[[Random], Job]


@dataclass(frozen=True)
class Program:
    build: Builder
    family: str
    # The largest error allowed in an output, as a share of that output's largest value.
    tolerance: float = 1e-3
    needs: tuple[str, ...] = ()  # Python modules
    has_64_bit_types: bool = False
    is_eager: bool = False

    @property
    def missing_modules(self) -> str:
        return " ".join(module for module in self.needs if find_spec(module) is None)


PROGRAMS: dict[str, Program] = {}


def program(**properties: Any) -> Callable[[Builder], Builder]:
    """Registers a builder under its own name, in the family that its module is named for."""

    def register(build: Builder) -> Builder:
        PROGRAMS[build.__name__] = Program(build, build.__module__.rpartition(".")[2], **properties)
        return build

    return register


def noise(random: Random, *shape: int, spread: float = 1.0, dtype: Any = np.float32) -> np.ndarray:
    """Uniform values with a mean of 0 and a standard deviation of `spread`."""
    values = random.random(shape, np.float32)
    values -= 0.5
    values *= spread * 12**0.5
    return values.astype(dtype, copy=False)


def weights(random: Random, *shape: int, dtype: Any = np.float32) -> np.ndarray:
    """A layer that keeps its input's variance. The last axis is the output's."""
    return noise(random, *shape, spread=float(np.prod(shape[:-1])) ** -0.5, dtype=dtype)
