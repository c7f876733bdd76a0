"""The `torch_xla.plugins` entry point: PyTorch/XLA uses it when PJRT_DEVICE is TRIVET."""

import os

from torch_xla.experimental.plugins import DevicePlugin

from trivet import library_path


class Plugin(DevicePlugin):  # type: ignore[misc]
    def library_path(self) -> str:
        # This runs only once Trivet is chosen. By default PyTorch/XLA sends HLO, which Trivet cannot read.
        os.environ.setdefault("XLA_STABLEHLO_COMPILE", "1")
        return library_path()

    def configure_single_process(self) -> None:
        """Trivet's own options choose the devices."""
