"""Lets JAX's persistent compilation cache hold Trivet's executables."""

import functools
import logging
from types import SimpleNamespace
from typing import Any

from trivet import PLATFORM


def install() -> None:
    from jax._src import compilation_cache, config, lru_cache

    jax_is_cache_used = compilation_cache.is_cache_used
    jax_read = compilation_cache.get_executable_and_time
    suffix = lru_cache._CACHE_SUFFIX

    @functools.wraps(jax_is_cache_used)
    def is_cache_used(backend: Any) -> bool:
        """JAX has a list of the platforms that can serialize."""
        if backend.platform != PLATFORM:
            return jax_is_cache_used(backend)
        # A yes would have JAX hash every program, with nowhere to keep it.
        if compilation_cache._cache is None and not config.compilation_cache_dir.value:
            return False
        stand_in: Any = SimpleNamespace(platform="cpu")
        return jax_is_cache_used(stand_in)

    @functools.wraps(jax_read)
    def read(key: str, options: Any, backend: Any, *rest: Any, **named: Any) -> Any:
        """JAX writes in place and never twice, so a writer that is killed would spoil its entry for good."""
        try:
            return jax_read(key, options, backend, *rest, **named)
        except Exception as error:
            folder = getattr(compilation_cache._cache, "_path", None)
            if backend.platform != PLATFORM or folder is None or not _remove(folder / f"{key}{suffix}"):
                raise
            logging.getLogger(PLATFORM).warning("Replacing %s in the compilation cache: %s", key, error)
            return None, None

    compilation_cache.is_cache_used = is_cache_used
    compilation_cache.get_executable_and_time = read  # type: ignore[assignment]


def _remove(path: Any) -> bool:
    try:
        path.unlink()
    except OSError:
        return False
    return True
