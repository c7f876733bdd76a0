"""Switches on the features that JAX keeps for its own platforms.

This is the one module that imports JAX's private modules, which any release may change. So a hook does
its own imports, and one that fails costs only its feature. To add one, write a function under `@hook`
and a test of the feature in tests/python.
"""

import atexit
import contextvars
import ctypes
import inspect
import logging
import os
import sys
import traceback
import weakref
from collections.abc import Callable, Iterable, Sequence
from functools import partial, wraps
from types import FunctionType
from typing import Any

import jax
from jax._src import xla_bridge as xla_bridge  # jax_plugin.py registers the library with it

from trivet import PLATFORM, process
from trivet.overlay import Overlay
from trivet.replacement import PLATFORM_NAME

Installer = Callable[[], None]

HOOKS: dict[str, Installer] = {}


def hook(feature: str) -> Callable[[Installer], Installer]:
    """Registers a function that switches `feature` on. The warning uses that name if it fails."""

    def register(install: Installer) -> Installer:
        HOOKS[feature] = install
        return install

    return register


def install_all() -> None:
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
    # PJRT_NAMES_AND_LIBRARY_PATHS makes Trivet the default, and that user must see the error.
    registration = xla_bridge._backend_factories[PLATFORM]
    if registration.priority < 0 and not registration.fail_quietly:
        registration.fail_quietly = True


@hook("a prompt exit from a job that has failed")
def _exit_promptly() -> None:
    from jax._src import distributed

    from trivet.jobs import with_prompt_exit

    distributed.State.shutdown = with_prompt_exit(distributed.State.shutdown)  # type: ignore[method-assign]


@hook("callbacks")
def _allow_callbacks() -> None:
    from jax._src import callback
    from jax.interpreters import mlir as public_mlir

    from trivet.callbacks import with_trivet_route

    callback.emit_python_callback = with_trivet_route(callback.emit_python_callback)
    public_mlir.emit_python_callback = callback.emit_python_callback


@hook('jax.devices("cpu") without JAX\'s cpu backend')
def _stand_in_for_cpu_devices() -> None:
    """JAX itself asks for these too, for a callback's arguments and in `from_dlpack`."""
    from jaxlib import xla_client

    from trivet.cpu_platform import device_count_option, with_cpu_client

    def start_cpu_client() -> Any:
        options = device_count_option(xla_bridge.num_cpu_devices.value)
        options |= xla_bridge._options_from_jax_configs(PLATFORM) | {"devices": "cpu"}
        return xla_client.make_c_api_client(PLATFORM, options)

    jax_start = xla_bridge._init_backend

    # JAX makes a new table whenever it clears its backends.
    def start(platform: str) -> Any:
        if platform == PLATFORM:
            xla_bridge._backends = with_cpu_client(xla_bridge._backends, start_cpu_client)
        return jax_start(platform)

    xla_bridge._init_backend = start


@hook('jax.default_device("trivet")')
def _allow_name_as_default_device() -> None:
    from jax._src import config

    setting: Any = config.default_device
    jax_parse = setting._parser
    setting._parser = lambda value: (
        value if isinstance(value, str) and value == PLATFORM else jax_parse(value)
    )


@hook("lowering rules that are written for the cpu")
def _share_lowering_rules() -> None:
    from jax._src.interpreters import mlir

    from trivet.cpu_platform import with_shared_rules

    mlir._get_lowering_rules = with_shared_rules(mlir._get_lowering_rules, mlir._platform_specific_lowerings)


@hook("the cpu branch of lax.platform_dependent")
def _take_cpu_branches() -> None:
    from jax._src.interpreters import mlir
    from jax._src.lax.control_flow import conditionals

    from trivet.cpu_platform import with_cpu_branch

    for primitive, parameter in [
        (conditionals.platform_index_p, "platforms"),
        (conditionals.cond_p, "branches_platforms"),
    ]:
        entry = mlir._lowerings[primitive]
        mlir.register_lowering(primitive, with_cpu_branch(entry.rule, parameter), inline=entry.inline)


@hook("functions that were exported for the cpu")
def _call_cpu_exports() -> None:
    from jax._src.export._export import call_exported_p
    from jax._src.interpreters import mlir

    from trivet.cpu_platform import with_cpu_exports

    entry = mlir._lowerings[call_exported_p]
    mlir.register_lowering(call_exported_p, with_cpu_exports(entry.rule), inline=entry.inline)


@hook("going on after a callback has raised")
def _drop_failed_tokens() -> None:
    """JAX would raise a failed token's error again for later ordered effects, barriers and at exit."""
    from jax._src import dispatch

    from trivet import reported_errors

    token_set: Any = dispatch.RuntimeTokenSet
    jax_get_token, jax_wait = token_set.get_token_input, token_set.block_until_ready

    def drop_if_reported(tokens: dict[Any, Any], key: Any, devices: Iterable[Any]) -> None:
        if next(iter(devices)).platform == PLATFORM_NAME and reported_errors.has_reported_error(tokens[key]):
            del tokens[key]

    def drop_all_reported(tokens: Any) -> None:
        for effect, token in list(tokens.current_tokens.items()):
            drop_if_reported(tokens.current_tokens, effect, token._buf.devices())
        for device in list(tokens.output_runtime_tokens):
            drop_if_reported(tokens.output_runtime_tokens, device, [device])

    def get_token_input(self: Any, eff: Any, devices: list[Any]) -> Any:
        if token := self.current_tokens.get(eff):
            drop_if_reported(self.current_tokens, eff, token._buf.devices())
        return jax_get_token(self, eff, devices)

    def block_until_ready(self: Any) -> None:
        try:
            jax_wait(self)
        except jax.errors.JaxRuntimeError:
            drop_all_reported(self)
            raise

    reported_errors.start_recording()
    token_set.get_token_input = get_token_input
    token_set.block_until_ready = block_until_ready
    atexit.register(drop_all_reported, dispatch.runtime_tokens)  # runs before JAX's own wait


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
    from jax._src import compilation_cache, config, lru_cache

    jax_is_cache_used = compilation_cache.is_cache_used
    jax_read = compilation_cache.get_executable_and_time
    suffix = lru_cache._CACHE_SUFFIX

    @wraps(jax_is_cache_used)
    def is_cache_used(backend: Any) -> bool:
        """JAX has a list of the platforms that can serialize."""
        if backend.platform != PLATFORM_NAME:
            return jax_is_cache_used(backend)
        # A yes would have JAX hash every program, with nowhere to keep it.
        if compilation_cache._cache is None and not config.compilation_cache_dir.value:
            return False
        stand_in: Any = Overlay(backend, platform="cpu")
        return jax_is_cache_used(stand_in)

    @wraps(jax_read)
    def read(key: str, options: Any, backend: Any, *rest: Any, **named: Any) -> Any:
        """JAX writes in place and never twice, so a writer that is killed would spoil its entry for good."""
        try:
            return jax_read(key, options, backend, *rest, **named)
        except Exception as error:
            folder = getattr(compilation_cache._cache, "_path", None)
            if backend.platform != PLATFORM_NAME or folder is None or not _remove(folder / f"{key}{suffix}"):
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


@hook("cost_analysis before compile")
def _answer_cost_analysis() -> None:
    """JAX would ask XLA, which knows nothing of plugins. Trivet compiles quickly enough to answer itself."""
    from jax._src.interpreters import pxla

    jax_cost_analysis = pxla.MeshComputation.cost_analysis

    def cost_analysis(self: Any) -> Any:
        if self.compile_args["backend"].platform == PLATFORM_NAME:
            return self.compile().cost_analysis()
        return jax_cost_analysis(self)

    pxla.MeshComputation.cost_analysis = cost_analysis  # type: ignore[method-assign]


@hook("jax.ffi")
def _take_ffi_targets() -> None:
    from trivet import ffi

    ffi.install()


@hook("device_put to a memory kind under jit")
def _keep_memory_kinds() -> None:
    """On other platforms than its accelerators, JAX drops a `device_put` under `jit`."""
    from jax._src import dispatch
    from jax._src.interpreters import mlir

    mlir.register_lowering(dispatch.device_put_p, dispatch._tpu_gpu_device_put_lowering, platform=PLATFORM)


@hook("linear algebra and callbacks under compute_on")
def _keep_own_rules_on_the_host() -> None:
    """Under `compute_on("device_host")` JAX uses the rules of its cpu platform, which call into jaxlib."""
    from jax._src.interpreters import mlir

    lowers_for_trivet = contextvars.ContextVar("lowers_for_trivet", default=False)
    lower_module, other_platforms = mlir.lower_jaxpr_to_module, mlir._platforms_for_eqn_ctx

    @wraps(lower_module)
    def lower_and_remember(*arguments: Any, **options: Any) -> Any:
        token = lowers_for_trivet.set(tuple(options.get("platforms", ())) == (PLATFORM,))
        try:
            return lower_module(*arguments, **options)
        finally:
            lowers_for_trivet.reset(token)

    def unless_for_trivet(eqn_ctx: Any) -> tuple[str, ...]:
        return () if lowers_for_trivet.get() else other_platforms(eqn_ctx)

    mlir.lower_jaxpr_to_module, mlir._platforms_for_eqn_ctx = lower_and_remember, unless_for_trivet


@hook("lax.pbroadcast")
def _allow_pbroadcast() -> None:
    """JAX keeps its rules, which emit StableHLO's collective_broadcast, for GPUs."""
    from jax._src.interpreters import mlir

    for primitive, entry in mlir._platform_specific_lowerings["cuda"].items():
        if primitive.name.startswith("pbroadcast"):
            mlir.register_lowering(primitive, entry.rule, platform=PLATFORM)


@hook("Pallas kernels")
def _compile_pallas_calls() -> None:
    """Finds the primitives by their names, since importing Pallas would slow every start."""
    from jax._src.interpreters import mlir

    find_rules: Any = mlir._get_lowering_rules

    def find(context: Any, primitive: Any, *rest: Any) -> Any:
        rules, general, inline = find_rules(context, primitive, *rest)
        if primitive.name not in ("pallas_call", "mpmd_map") or PLATFORM_NAME not in context.platforms:
            return rules, general, inline
        from trivet.pallas.lowering import lower_call, lower_on_cores

        def has_rule(other: Any) -> bool:
            return any(find(context, other, None)[:2])

        if primitive.name == "pallas_call":
            return {PLATFORM_NAME: partial(lower_call, general, has_rule)} | rules, general, inline
        from jax._src.pallas.mpmd import _mpmd_map_fallback_lowering

        return {PLATFORM_NAME: partial(lower_on_cores, _mpmd_map_fallback_lowering)} | rules, general, inline

    mlir._get_lowering_rules = find  # type: ignore[assignment]


@hook("custom_partitioning and inspect_array_sharding")
def _call_partitioning_callbacks() -> None:
    """jaxlib leaves these callbacks to XLA's partitioner. Here they run before the program is compiled."""
    from jax._src import compiler
    from jaxlib import xla_client

    from trivet import partitioning

    jax_compile, jax_encode = compiler.compile_or_get_cached, xla_client.encode_inspect_sharding_callback
    inspectors: weakref.WeakValueDictionary[bytes, Any] = weakref.WeakValueDictionary()
    signature = inspect.signature(jax_compile)

    def encode(inspector: Any) -> bytes:
        key: bytes = jax_encode(inspector)
        inspectors[key] = inspector
        return key

    def partition_rule(key: bytes) -> partitioning.Rule:
        custom = sys.modules["jax._src.custom_partitioning"]
        can_infer = getattr(custom._sharding_callbacks[key], "infer_sharding_from_operands", None)
        infer = partial(custom._custom_partitioning_infer_sharding_from_operands, backend_string=key)
        return partitioning.Rule(
            partition=partial(custom._custom_partitioning_partition, backend_string=key),
            infer=infer if can_infer else None,
            propagate=partial(custom._custom_partitioning_propagate_user_sharding, backend_string=key),
        )

    @wraps(jax_compile)
    def compile_or_get_cached(*arguments: Any, **named: Any) -> Any:
        custom = sys.modules.get("jax._src.custom_partitioning")
        if not inspectors and not (custom and custom._sharding_callbacks):
            return jax_compile(*arguments, **named)
        call = signature.bind(*arguments, **named).arguments
        if call["backend"].platform == PLATFORM_NAME:
            module, options = call["computation"], call["compile_options"]
            call["computation"] = partitioning.resolve(module, options, partition_rule, inspectors)
        return jax_compile(**call)

    xla_client.encode_inspect_sharding_callback = encode
    compiler.compile_or_get_cached = compile_or_get_cached


@hook("device_put between processes")
def _transfer_between_processes() -> None:
    from jax._src import dispatch

    from trivet import transfers

    jax_is_supported, jax_put = dispatch._is_supported_cross_host_transfer, dispatch._device_put_sharding_impl
    deferred = dispatch._DeferredCrossHostTransferArg

    def is_own(*shardings: Any) -> bool:
        return all(sharding._device_assignment[0].platform == PLATFORM_NAME for sharding in shardings)

    def is_supported(rank: int, source: Any, target: Any) -> Any:
        try:
            return jax_is_supported(rank, source, target)
        except ValueError:  # JAX has accepted the two shardings, and knows of no transport
            if is_own(source, target):
                return True
            raise

    def put(*arguments: Any) -> Any:
        made = jax_put(*arguments)
        if not isinstance(made, deferred) or not is_own(made.x.sharding, made.dst_sharding):
            return made
        routes = zip(made.x.sharding._device_assignment, made.dst_sharding._device_assignment, strict=True)
        moved = transfers.move(made.x, made.dst_sharding, list(routes))
        if made.copy_semantics == dispatch.ArrayCopySemantics.DONATE_INPUT:
            made.x.delete()
        return moved

    dispatch._is_supported_cross_host_transfer = is_supported
    dispatch._device_put_sharding_impl = put  # type: ignore[assignment]


@hook("exporting through DLPack")
def _allow_dlpack_export() -> None:
    from jax._src.array import ArrayImpl
    from jax._src.typing import DLDeviceType

    from trivet import dlpack

    array: Any = ArrayImpl
    array.__dlpack__ = dlpack.with_trivet_export(array.__dlpack__)
    array.__dlpack_device__ = dlpack.with_trivet_device(array.__dlpack_device__, DLDeviceType.kDLCPU)


@hook("from_dlpack")
def _allow_dlpack_import() -> None:
    """Replaces the function's code and not its name, which users may have imported before JAX started."""
    from jax._src import dlpack as jax_dlpack

    from trivet import dlpack

    public = jax_dlpack.from_dlpack
    code = public.__code__
    vars(jax_dlpack)["_trivet_from_dlpack"] = dlpack.with_trivet_import(
        FunctionType(code, dict(vars(jax_dlpack)))
    )

    def forward(external_array: Any, device: Any, copy: bool | None) -> Any:
        return globals()["_trivet_from_dlpack"](external_array, device, copy)  # the globals of `public`

    public.__code__ = forward.__code__
    if any(frame.f_code is code for frame, _ in traceback.walk_stack(None)):
        _redirect_running_import(jax_dlpack)


def _redirect_running_import(jax_dlpack: Any) -> None:
    """`from_dlpack` is itself starting JAX, by asking for the cpu backend, and goes on in its old code.

    No other call reads the name that is replaced in its module.
    """
    from trivet import dlpack

    import_capsule = dlpack.with_trivet_capsule_import(jax_dlpack._jax.dlpack_managed_tensor_to_buffer)
    jax_dlpack._jax = Overlay(jax_dlpack._jax, dlpack_managed_tensor_to_buffer=import_capsule)


def _lower_linear_algebra(primitive: str) -> None:
    from jax._src import core
    from jax._src.interpreters import mlir
    from jax._src.lax import linalg

    from trivet.linear_algebra import RULES

    def emit_call(context: Any, target: str, operands: Sequence[Any], config: str = "") -> Sequence[Any]:
        results = context.avals_out
        is_static = all(core.is_constant_shape(result.shape) for result in results)
        shapes = None if is_static else [mlir.eval_dynamic_shape_as_tensor(context, r.shape) for r in results]
        call = mlir.custom_call(
            target,
            result_types=[mlir.aval_to_ir_type(context.module_context, result) for result in results],
            operands=operands,
            backend_config=config,
            api_version=1,
            result_shapes=shapes,
        )
        return list(call.results)

    rule = partial(RULES[primitive], emit_call)
    mlir.register_lowering(getattr(linalg, f"{primitive}_p"), rule, platform=PLATFORM)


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


def _leak_clients() -> None:
    """A client's destructor joins jaxlib's compiler threads, and waits for work under way."""
    from jax._src import dispatch

    if PLATFORM in xla_bridge._backends or PLATFORM_NAME in xla_bridge._backends:
        dispatch.runtime_tokens.clear()
        for client in xla_bridge._backends.values():
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(client))


@hook("a prompt exit from a forked child")
def _allow_forks() -> None:
    from jax._src import compiler
    from jax._src.interpreters import mlir

    def prepare_child() -> None:
        _leak_clients()
        # The destructor of MLIR's thread pool would wait for the parent's threads.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(getattr(mlir, "global_thread_pool", None)))
        compiler.compile_or_get_cached = process.refuse_in_child(compiler.compile_or_get_cached)

    os.register_at_fork(after_in_child=prepare_child)


# Last, so that its handler for the exit runs before those of other hooks.
@hook("Ctrl-C during a long program")
def _allow_interrupts() -> None:
    from jaxlib import _jax

    atexit.register(process.prepare_exit, _leak_clients)
    process.make_waits_interruptible(_jax.ArrayImpl, [_jax.Token, _jax.ShardedToken])
