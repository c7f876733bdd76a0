"""Ctrl-C and fork. Some of jaxlib's waits ignore signals, and others are for threads that a child lacks."""

import contextvars
import functools
import signal
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from trivet import extensions
from trivet.replacement import PLATFORM_NAME

INTERRUPT_WAITS_ENTRY = 7
STOP_CALLBACKS_ENTRY = 8

_is_exiting = False


def prepare_exit(leak_clients: Callable[[], None]) -> None:
    """Runs before JAX's own handlers, which wait for programs that are under way."""
    global _is_exiting
    _is_exiting = True
    if isinstance(getattr(sys, "last_value", None), KeyboardInterrupt) and not hasattr(sys, "ps1"):
        leak_clients()
        extensions.call(extensions.TRIVET, extensions.NoArguments(), STOP_CALLBACKS_ENTRY)
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)


def _on_helper_thread(wait: Callable[[Any], None]) -> Callable[[Any], None]:
    """Python's own wait for the helper runs signal handlers."""

    def report(token: Any, outcome: Future[None]) -> None:
        try:
            wait(token)
        except Exception as error:
            outcome.set_exception(error)
        else:
            outcome.set_result(None)

    def block_until_ready(token: Any) -> None:
        if _is_exiting or threading.current_thread() is not threading.main_thread():
            return wait(token)
        outcome: Future[None] = Future()
        threading.Thread(
            target=contextvars.copy_context().run, args=(report, token, outcome), daemon=True
        ).start()
        return outcome.result()

    return block_until_ready


def make_waits_interruptible(array_type: Any, token_types: list[Any]) -> None:
    for token_type in token_types:
        token_type.block_until_ready = _on_helper_thread(token_type.block_until_ready)

    read = array_type._value.fget

    def wait_and_read(array: Any) -> Any:
        return read(array if array.is_deleted() else array.block_until_ready())

    array_type._value = property(wait_and_read)
    # NumPy tries the buffer protocol first. If a signal fails that, it goes on to the function above.
    extensions.call(extensions.TRIVET, extensions.NoArguments(), INTERRUPT_WAITS_ENTRY)


def refuse_in_child(compile_or_load: Callable[..., Any]) -> Callable[..., Any]:
    """jaxlib would wait for a compiler thread of the parent's, and never reach the library."""

    @functools.wraps(compile_or_load)
    def check_and_compile(backend: Any, *arguments: Any, **options: Any) -> Any:
        if backend.platform == PLATFORM_NAME:
            backend.local_devices()[0].memory_stats()  # raises the library's error
        return compile_or_load(backend, *arguments, **options)

    return check_and_compile
