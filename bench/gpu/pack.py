"""Packs Trivet, the benchmark and an OpenCL loader into one archive, for a machine without a network."""

import ctypes
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
FOLDER = "trivet-gpu"
LOADER = "libOpenCL.so.1"
LOADER_FOLDER = "opencl-loader"


def build_wheel() -> Path:
    subprocess.run([ROOT / "scripts/build-wheel"], check=True)
    return max((ROOT / "dist").glob("*.whl"), key=lambda path: path.stat().st_mtime)


def installed_loader() -> Path:
    ctypes.CDLL(LOADER)
    mapped = (line.split(maxsplit=5)[-1] for line in Path("/proc/self/maps").read_text().splitlines())
    return next(Path(path) for path in mapped if "/libOpenCL.so" in path)


def pack(archive: Path, wheel: Path | None) -> None:
    """The wheel is installed in the archive's folder, which `python -m` puts on the path."""
    loader = installed_loader()
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
    with tempfile.TemporaryDirectory() as site:
        options = ["--no-index", "--no-deps", "--no-compile", "--target", site]
        subprocess.run([*pip, *options, wheel or build_wheel()], check=True)
        with tarfile.open(archive, "w:gz", compresslevel=6) as tar:
            for path in sorted(Path(site).iterdir()):
                tar.add(path, f"{FOLDER}/{path.name}")
            for path in sorted((ROOT / "bench").rglob("*.py")):
                tar.add(path, f"{FOLDER}/{path.relative_to(ROOT)}")
            tar.add(loader, f"{FOLDER}/{LOADER_FOLDER}/{LOADER}")
    print(f"Packed {archive} ({archive.stat().st_size / 2**20:.0f} MiB). On the GPU's machine:")
    print(f"  tar xf {archive.name} && cd {FOLDER} && python -m bench.gpu --json report.json")
