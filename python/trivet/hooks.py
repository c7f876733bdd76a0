"""Switches on the features that JAX keeps for its own platforms.

Each hook reaches into JAX's private modules, which any release may change. So a hook does its own
imports, and one that fails costs only its feature. To add one, write a function under `@hook` and a
test of the feature in tests/python.
"""

import logging
import os
from collections.abc import Callable
from functools import partial
from typing import Any

from trivet import PLATFORM, offloading

Installer = Callable[[], None]

HOOKS: dict[str, Installer] = {}


def hook(feature: str) -> Callable[[Installer], Installer]:
    """Registers a function that switches `feature` on. The warning uses that name if it fails."""

    def register(install: Installer) -> Installer:
        HOOKS[feature] = install
        return install

    return register


def install_all() -> None:
    import jax

    for feature, install in HOOKS.items():
        try:
            install()
        except Exception as error:
            # Logged rather than raised through `warnings`, which a user's filter may turn into an error.
            logging.getLogger(PLATFORM).warning(
                "Trivet cannot switch on %s with JAX %s (%s: %s). Everything else works; "
                "a newer Trivet or an older JAX brings it back.",
                feature,
                jax.__version__,
                type(error).__name__,
                error,
            )


@hook("the user's own lines in errors and traces")
def _hide_own_frames() -> None:
    """JAX takes an op's position from the innermost frame that is not its own, which may be a hook's."""
    from jax._src import source_info_util

    source_info_util.register_exclusion(os.path.dirname(__file__) + os.sep)


@hook("buffer donation")
def _allow_donation() -> None:
    from jax._src.interpreters import mlir

    mlir._platforms_with_donation.append(PLATFORM)


@hook("optional start-up")
def _start_optionally() -> None:
    """With JAX_PLATFORMS unset JAX starts every plugin, and a bad Trivet setting would stop all of JAX.

    This keeps the error for whoever asks for Trivet's devices.
    """
    from jax._src import xla_bridge

    # PJRT_NAMES_AND_LIBRARY_PATHS makes Trivet the default, and that user must see the error.
    registration = xla_bridge._backend_factories[PLATFORM]
    if registration.priority < 0 and not registration.fail_quietly:
        registration.fail_quietly = True


@hook("a prompt exit from a job that has failed")
def _exit_promptly() -> None:
    from jax._src import distributed

    from trivet.jobs import with_way_out

    distributed.State.shutdown = with_way_out(distributed.State.shutdown)  # type: ignore[method-assign]


@hook("callbacks")
def _allow_callbacks() -> None:
    from jax._src import callback
    from jax.interpreters import mlir as public_mlir

    from trivet.callbacks import with_trivet_route

    callback.emit_python_callback = with_trivet_route(callback.emit_python_callback)
    public_mlir.emit_python_callback = callback.emit_python_callback


@hook("callbacks without JAX's cpu backend")
def _host_callbacks() -> None:
    """JAX puts a callback's arguments on its cpu backend, which JAX_PLATFORMS=trivet leaves out."""
    from jax._src import callback, debugging

    from trivet.callbacks import with_trivet_as_host

    for module, name in [(callback, "xb"), (debugging, "xla_bridge")]:
        setattr(module, name, with_trivet_as_host(getattr(module, name)))


def _register_callback_rule(primitive: Any, rule: Callable[..., Any]) -> None:
    from jax._src.interpreters import mlir

    # Each use needs channels of its own.
    mlir.register_lowering(primitive, rule, platform=PLATFORM, cacheable=False)


@hook("jax.debug.print")
def _allow_debug_print() -> None:
    from jax._src import debugging

    _register_callback_rule(debugging.debug_print_p, debugging.debug_print_lowering_rule)


@hook("jax.debug.callback and jax.debug.breakpoint")
def _allow_debug_callback() -> None:
    from jax._src import debugging

    _register_callback_rule(debugging.debug_callback_p, debugging.debug_callback_lowering)


@hook("checkify's checks under jit")
def _allow_checks() -> None:
    from jax._src import checkify

    _register_callback_rule(checkify.check_p, checkify.check_lowering_rule)


@hook("buffer_callback")
def _allow_buffer_callback() -> None:
    from jax._src import buffer_callback

    from trivet.callbacks import lower_buffer_callback

    _register_callback_rule(buffer_callback.buffer_callback_p, lower_buffer_callback)


@hook("the persistent compilation cache")
def _allow_persistent_cache() -> None:
    from trivet import persistent_cache

    persistent_cache.install()


@hook("cost_analysis before compile")
def _answer_cost_analysis() -> None:
    """JAX would ask XLA, which knows nothing of plugins. Trivet compiles quickly enough to answer itself."""
    from jax._src.interpreters import pxla

    jax_cost_analysis = pxla.MeshComputation.cost_analysis

    def cost_analysis(self: Any) -> Any:
        if self.compile_args["backend"].platform == PLATFORM:
            return self.compile().cost_analysis()
        return jax_cost_analysis(self)

    pxla.MeshComputation.cost_analysis = cost_analysis  # type: ignore[method-assign]


@hook("jax.ffi")
def _take_ffi_targets() -> None:
    from trivet import ffi

    ffi.install()


hook("device_put to a memory kind under jit")(offloading.keep_memory_kinds)
hook("linear algebra and callbacks under compute_on")(offloading.keep_own_rules_on_the_host)


@hook("DLPack")
def _allow_dlpack() -> None:
    import jax.dlpack
    from jax._src.array import ArrayImpl

    from trivet import dlpack

    for owner, name, wrap in [
        (ArrayImpl, "__dlpack__", dlpack.with_trivet_export),
        (ArrayImpl, "__dlpack_device__", dlpack.with_trivet_device),
        (jax.dlpack, "from_dlpack", dlpack.with_trivet_import),
    ]:
        setattr(owner, name, wrap(getattr(owner, name)))


@hook("lax.fma, lax.fmuladd and the functions built on them")
def _lower_fused_multiply_add() -> None:
    from trivet import fused_multiply_add

    fused_multiply_add.register()


def _lower_linear_algebra(primitive: str) -> None:
    from trivet import linear_algebra

    linear_algebra.register(primitive)


for _name in [
    "eig",
    "eigh",
    "geqp3",
    "hessenberg",
    "lu",
    "ormqr",
    "schur",
    "svd",
    "tridiagonal",
    "tridiagonal_solve",
]:
    hook(f"lax.linalg.{_name}")(partial(_lower_linear_algebra, _name))


@hook("jax.export of linear algebra")
def _allow_export_of_linear_algebra() -> None:
    from jax._src.export import _export

    from trivet import linear_algebra

    _export._CUSTOM_CALL_TARGETS_GUARANTEED_STABLE.update(linear_algebra.OWN_TARGETS)
