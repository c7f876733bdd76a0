"""What Trivet takes over from JAX's cpu platform: its devices, lowering rules and branches."""

import dataclasses
import functools
import os
import re
from collections.abc import Callable, Mapping
from typing import Any

from trivet import PLATFORM
from trivet.replacement import PLATFORM_NAME

# JAX's cpu rules for these call into jaxlib or work around XLA:CPU. Its general rules suit Trivet better.
BETTER_IN_GENERAL = {
    "bcsr_dot_general",
    "cholesky",
    "conv_general_dilated",
    "dot_general",
    "geqrf",
    "householder_product",
    "random_gamma",
    "select_and_scatter_add",
    "threefry2x32",
    "triangular_solve",
}


def device_count_option(jax_device_count: int) -> dict[str, str | int]:
    """`jax_device_count` is jax_num_cpu_devices, which overrides XLA's flag unless it is negative."""
    flags = re.findall(r"--xla_force_host_platform_device_count=(\d+)", os.environ.get("XLA_FLAGS", ""))
    return {"cpu_device_count": jax_device_count if jax_device_count >= 0 else int(flags[-1]) if flags else 1}


def with_cpu_client(backends: Mapping[str, Any], start_cpu_client: Callable[[], Any]) -> dict[str, Any]:
    """JAX's table of started backends, in which "cpu" finds Trivet if nothing else has that name."""
    other_client = functools.cache(start_cpu_client)

    class Backends(dict[str, Any]):
        def get(self, name: str, default: Any = None) -> Any:
            if name != "cpu" or name in self or PLATFORM not in self:
                return super().get(name, default)
            client = self[PLATFORM]
            is_cpu = client.platform == "cpu" or all(d.backend == "cpu" for d in client.local_devices())
            return client if is_cpu else other_client()

    return Backends(backends)


def with_shared_rules(find_rules: Callable[..., Any], by_platform: Mapping[str, Any]) -> Callable[..., Any]:
    """Extends JAX's choice of a primitive's rules, which gives those by platform and the general one."""

    def find(context: Any, primitive: Any, *rest: Any) -> Any:
        rules, general, inline = find_rules(context, primitive, *rest)
        settings = context.lowering_parameters
        # What is exported for the cpu must run on XLA too.
        is_for_xla = PLATFORM_NAME == "cpu" and settings.for_export
        is_overridden = primitive in dict(settings.override_lowering_rules or ())
        if PLATFORM_NAME not in context.platforms or is_for_xla or is_overridden:
            return rules, general, inline
        entry = by_platform[PLATFORM].get(primitive) or (
            None if general else by_platform["cpu"].get(primitive)
        )
        if entry:
            return rules | {PLATFORM_NAME: entry.rule}, general, entry.inline
        if general and primitive.name in BETTER_IN_GENERAL:
            rules.pop(PLATFORM_NAME, None)
        return rules, general, inline

    return find


def with_cpu_branch(rule: Callable[..., Any], parameter: str) -> Callable[..., Any]:
    """Extends a rule whose parameter lists the platforms of each branch, with None for the default."""

    def lower(context: Any, *operands: Any, **parameters: Any) -> Any:
        branches = parameters.get(parameter)
        if branches and not any(names is None or PLATFORM in names for names in branches):
            parameters[parameter] = tuple(
                (*names, PLATFORM) if "cpu" in names else names for names in branches
            )
        return rule(context, *operands, **parameters)

    return lower


def with_cpu_exports(rule: Callable[..., Any]) -> Callable[..., Any]:
    """Extends the rule that calls an exported function, whose code for the cpu serves if it has no other."""

    def lower(context: Any, *operands: Any, exported: Any, **parameters: Any) -> Any:
        callers = context.module_context.platforms
        if PLATFORM in callers and PLATFORM not in exported.platforms and "cpu" not in callers:
            platforms = tuple(PLATFORM if name == "cpu" else name for name in exported.platforms)
            exported = dataclasses.replace(exported, platforms=platforms)
        return rule(context, *operands, exported=exported, **parameters)

    return lower
