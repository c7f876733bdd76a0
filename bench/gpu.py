"""Checks a GPU machine and measures it: `trivet doctor`, `trivet bench`, and the benchmark beside CUDA.

It installs nothing and needs no network. Arguments go to `python -m bench`. TRIVET_DEVICES is gpu unless set.
"""

import ctypes
import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from bench import compare

NVIDIA_LIBRARY = "libnvidia-opencl.so.1"


def register_nvidia_driver(folder: Path) -> None:
    """Containers often have NVIDIA's library without the file that names it. `folder` then gets one."""
    vendors = Path(os.environ.get("OCL_ICD_VENDORS") or "/etc/OpenCL/vendors")
    drivers = {file.name: file.read_text() for file in vendors.glob("*.icd")}
    is_one_driver = vendors.suffix == ".icd" or ".so" in vendors.suffixes
    if is_one_driver or any("nvidia-opencl" in library for library in drivers.values()):
        return
    try:
        ctypes.CDLL(NVIDIA_LIBRARY)
    except OSError:
        return
    for name, library in (drivers | {"nvidia.icd": NVIDIA_LIBRARY + "\n"}).items():
        (folder / name).write_text(library)
    os.environ["OCL_ICD_VENDORS"] = str(folder)
    print("NVIDIA's OpenCL driver is installed but not registered, so this run registers it for itself.")


def python_succeeds(title: str, *arguments: str, **variables: str) -> bool:
    print(f"\n== {title}", flush=True)
    environment = os.environ | dict(TPU_SKIP_MDS_QUERY="1") | variables
    return subprocess.run([sys.executable, *arguments], env=environment).returncode == 0


def main(arguments: Sequence[str]) -> int:
    arguments = ["--baseline", "cuda", *arguments]
    baseline = compare.parse(arguments).baseline
    os.environ["TRIVET_DEVICES"] = os.environ.get("TRIVET_DEVICES") or "gpu"
    with tempfile.TemporaryDirectory() as folder:
        register_nvidia_driver(Path(folder))
        is_healthy = python_succeeds("trivet doctor", "-m", "trivet", "doctor")
        if not python_succeeds("trivet bench", "-m", "trivet", "bench", "--size", "1024"):
            return 1
        listing = "import jax; print(jax.devices()[0].device_kind)"
        if not python_succeeds(f"JAX's {baseline} backend", "-c", listing, JAX_PLATFORMS=baseline):
            print(f"JAX cannot use {baseline} here. Install its plugin, or add --baseline cpu.")
            return 1
        print("\n== The benchmark", flush=True)
        return compare.main(arguments) or int(not is_healthy)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
