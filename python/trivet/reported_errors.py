"""Tells whether the error of a failed program has reached the user.

JAX keeps a token of the last program with effects, and raises its error whenever it waits for that token.
The same error comes from the program's results, and only its message shows that it is the same.
"""

import collections
import contextlib
import contextvars
from collections.abc import Callable
from typing import Any

from jax.errors import JaxRuntimeError

_messages: collections.deque[str] = collections.deque(maxlen=64)
_is_probing = contextvars.ContextVar("is_probing", default=False)


def start_recording() -> None:
    initialize = JaxRuntimeError.__init__

    def initialize_and_record(self: JaxRuntimeError, *arguments: object) -> None:
        initialize(self, *arguments)
        if not _is_probing.get():
            _messages.append(str(self))

    JaxRuntimeError.__init__ = initialize_and_record


def watched(callback: Callable[..., Any]) -> Callable[..., Any]:
    """A callback that raises again gives a new error, though its message may be an old one."""

    def call(*arguments: Any) -> Any:
        try:
            return callback(*arguments)
        except BaseException as error:
            for message in [message for message in _messages.copy() if str(error) in message]:
                with contextlib.suppress(ValueError):  # another thread was first
                    _messages.remove(message)
            raise

    return call


def has_reported_error(token: Any) -> bool:
    """Waits for the token, unless no error has been raised at all."""
    if not _messages:
        return False
    outer = _is_probing.set(True)
    try:
        token.block_until_ready()
    except JaxRuntimeError as error:
        return str(error) in _messages.copy()
    finally:
        _is_probing.reset(outer)
    return False
