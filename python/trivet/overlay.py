"""A proxy for an object, for changing what one of JAX's modules sees of another."""

from typing import Any


class Overlay:
    """An object with some of its attributes replaced."""

    def __init__(self, original: object, **replaced: object) -> None:
        self._original = original
        vars(self).update(replaced)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._original, name)
