"""Trivet in the place of JAX's cpu backend, which TRIVET_REPLACE_BACKEND=cpu asks for."""

import os

from trivet import PLATFORM

VARIABLE = "TRIVET_REPLACE_BACKEND"

_SETTING = os.environ.get(VARIABLE, "").strip().lower()

IS_ON = _SETTING not in ("", "none", "no", "off", "false", "0")

# What JAX's devices and lowering contexts call Trivet's platform in this process.
PLATFORM_NAME = "cpu" if IS_ON else PLATFORM


def client_options() -> dict[str, str | int]:
    if _SETTING != "cpu":
        raise ValueError(f'{VARIABLE} cannot be "{os.environ[VARIABLE]}"; it takes cpu or none')
    return {"platform_name": PLATFORM_NAME}
