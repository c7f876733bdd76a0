"""Makes JAX lower offloading for Trivet."""

import contextvars
import functools
from typing import Any

from trivet import PLATFORM

_lowers_for_trivet = contextvars.ContextVar("lowers_for_trivet", default=False)


def keep_memory_kinds() -> None:
    """On other platforms than its accelerators, JAX drops a `device_put` under `jit`."""
    from jax._src import dispatch
    from jax._src.interpreters import mlir

    mlir.register_lowering(dispatch.device_put_p, dispatch._tpu_gpu_device_put_lowering, platform=PLATFORM)


def keep_own_rules_on_the_host() -> None:
    """Under `compute_on("device_host")` JAX uses the rules of its cpu platform, which call into jaxlib."""
    from jax._src.interpreters import mlir

    lower_module, other_platforms = mlir.lower_jaxpr_to_module, mlir._platforms_for_eqn_ctx

    @functools.wraps(lower_module)
    def lower_and_remember(*arguments: Any, **options: Any) -> Any:
        token = _lowers_for_trivet.set(tuple(options.get("platforms", ())) == (PLATFORM,))
        try:
            return lower_module(*arguments, **options)
        finally:
            _lowers_for_trivet.reset(token)

    def unless_for_trivet(eqn_ctx: Any) -> tuple[str, ...]:
        return () if _lowers_for_trivet.get() else other_platforms(eqn_ctx)

    mlir.lower_jaxpr_to_module, mlir._platforms_for_eqn_ctx = lower_and_remember, unless_for_trivet
