"""Checks a GPU machine and measures it beside CUDA, at full f32 precision and at JAX's default.

It installs nothing and needs no network. TRIVET_DEVICES is gpu unless set. Each ratio is the baseline's time
divided by Trivet's.
"""

import argparse
import ctypes
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import jax

from bench.chart import draw_ratios
from bench.compare import NAME_WIDTH, Report, chosen_programs, parse_with_run_options
from bench.gpu.measure import PRECISIONS, compare_here
from bench.gpu.pack import LOADER, LOADER_FOLDER, ROOT, pack
from bench.measure import Failure, call_in_child
from bench.programs import PROGRAMS

NVIDIA_LIBRARY = "libnvidia-opencl.so.1"
# Containers get the driver in one of these, which are not always on the library path.
NVIDIA_FOLDERS = ["/usr/local/nvidia/lib64", "/usr/local/nvidia/lib"]


def can_load(library: str) -> bool:
    try:
        ctypes.CDLL(library)
    except OSError:
        return False
    return True


def add_library_folder(folder: Path) -> None:
    os.environ["LD_LIBRARY_PATH"] = os.pathsep.join(
        filter(None, [os.environ.get("LD_LIBRARY_PATH"), str(folder)])
    )


def register_nvidia_driver(folder: Path) -> None:
    """Containers often have NVIDIA's library without the file that names it. `folder` then gets one."""
    vendors = Path(os.environ.get("OCL_ICD_VENDORS") or "/etc/OpenCL/vendors")
    drivers = {file.name: file.read_text() for file in vendors.glob("*.icd")}
    is_one_driver = vendors.suffix == ".icd" or ".so" in vendors.suffixes
    if is_one_driver or any("nvidia-opencl" in library for library in drivers.values()):
        return
    if not can_load(NVIDIA_LIBRARY):
        found = [Path(place) for place in NVIDIA_FOLDERS if Path(place, NVIDIA_LIBRARY).exists()]
        if not found:
            print(f"NVIDIA's OpenCL driver is neither on the library path nor in {NVIDIA_FOLDERS[0]}.")
            return
        add_library_folder(found[0])
    for name, library in (drivers | {"nvidia.icd": NVIDIA_LIBRARY + "\n"}).items():
        (folder / name).write_text(library)
    os.environ["OCL_ICD_VENDORS"] = str(folder)
    print("NVIDIA's OpenCL driver is installed but not registered, so this run registers it for itself.")


class Survey:
    """The runs on one machine. Each is stopped at the deadline, and the report is saved after each."""

    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        self.end = time.monotonic() + options.deadline
        self.report: Report = dict(baseline=options.baseline, jax=jax.__version__)
        self.report |= dict(commands={}, results={}, skipped={}, failures={})

    def allowed_seconds(self) -> float:
        return float(max(0, min(self.options.timeout, self.end - time.monotonic())))

    def record(self, part: str, name: str, entry: object) -> None:
        self.report[part][name] = entry
        if self.options.json:
            self.options.json.write_text(json.dumps(self.report, indent=1) + "\n")

    def record_no_answer(self, name: str, reason: str) -> None:
        if self.allowed_seconds():
            self.record("failures", name, reason)
            print(f"{name:{NAME_WIDTH}}FAILED: {reason}")
        else:
            self.skip(name, "the deadline has passed")

    def skip(self, name: str, reason: str) -> None:
        self.record("skipped", name, reason)
        print(f"{name:{NAME_WIDTH}}skipped: {reason}")

    def run_python(self, title: str, *arguments: str, **variables: str) -> bool:
        print(f"\n== {title}")
        try:
            child = subprocess.run(
                [sys.executable, *arguments],
                env=os.environ | variables,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                timeout=self.allowed_seconds(),
            )
            output, failure = child.stdout, child.returncode and f"it ended with status {child.returncode}"
        except subprocess.TimeoutExpired as expiry:
            output, failure = expiry.stdout or b"", "it took too long; --timeout allows more"
        self.record("commands", title, output.decode(errors="replace"))
        print(self.report["commands"][title], end="")
        if failure:
            self.record_no_answer(title, failure)
        return not failure

    def run_trivet(self, *arguments: str) -> bool:
        return self.run_python(f"trivet {arguments[0]}", "-m", "trivet", *arguments)

    def run_program(self, name: str) -> None:
        program, baseline = PROGRAMS[name], self.options.baseline
        if program.missing_modules:
            return self.skip(name, f"pip install {program.missing_modules}")
        # CUDA would otherwise take most of the memory for itself.
        settings = dict(
            XLA_PYTHON_CLIENT_PREALLOCATE="false", JAX_ENABLE_X64=str(int(program.has_64_bit_types))
        )
        try:
            rounds = [
                call_in_child(
                    compare_here, (program, baseline), f"trivet,{baseline}", self.allowed_seconds(), settings
                )
                for _ in range(self.options.rounds)
            ]
        except Failure as failure:
            return self.record_no_answer(name, str(failure))
        result, row = dict(kernels=rounds[0]["kernels"]), f"{name:{NAME_WIDTH}}"
        for precision in PRECISIONS:
            ours, theirs = (min(r[precision][side] for r in rounds) for side in ("trivet", "baseline"))
            result[precision] = dict(trivet=ours, baseline=theirs, ratio=theirs / ours)
            row += f"{1e3 * ours:20.3f}{1e3 * theirs:10.3f}{theirs / ours:7.2f}"
        self.record("results", name, result)
        print(row)
        for kernel, seconds in result["kernels"].items():
            print(f"  {1e3 * seconds:10.3f} ms  {kernel}")

    def summarise(self) -> None:
        results = self.report["results"]
        panels = {p: {name: result[p]["ratio"] for name, result in results.items()} for p in PRECISIONS}
        for precision, ratios in panels.items():
            worst = min(ratios, key=ratios.__getitem__)
            mean = statistics.geometric_mean(ratios.values())
            print(f"{precision} precision: geometric mean {mean:.2f}, worst {ratios[worst]:.2f} ({worst})")
        if self.options.chart:
            titled = {f"At {precision} precision,": ratios for precision, ratios in panels.items()}
            self.options.chart.write_text(
                draw_ratios(f"Trivet beside JAX on {self.options.baseline}", titled)
            )

    def run_all(self, folder: Path) -> None:
        baseline = self.options.baseline
        self.run_trivet("doctor")
        if not self.run_trivet("devices"):
            return
        self.run_trivet("bench", f"--size={self.options.size}")
        listing = "import jax; print(jax.devices()[0].device_kind)"
        if not self.run_python(f"JAX on {baseline}", "-c", listing, JAX_PLATFORMS=baseline):
            print(f"If JAX lacks {baseline} here, install its plugin, or add --baseline cpu.")
            return
        print("\n== The programs, in ms, each with its slowest kernels")
        print(" " * NAME_WIDTH + "".join(f"{p + ': trivet':>20}{baseline:>10}  ratio" for p in PRECISIONS))
        for name in self.options.names:
            self.run_program(name)
        if self.report["results"]:
            self.summarise()
        if self.options.tunes:  # last, and into a folder that goes, so that all figures are the defaults'
            self.run_trivet("tune", f"--size={self.options.size // 2}", f"--option=cache_dir={folder}/cache")


def parse(arguments: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m bench.gpu", description=__doc__)
    parser.add_argument(
        "names", nargs="*", help="programs or families (default: gpu, and then `trivet tune`)"
    )
    parser.add_argument("--baseline", default="cuda", help="a JAX platform, such as rocm (default cuda)")
    parser.add_argument("--deadline", type=float, default=540, help="seconds for everything (default 540)")
    parser.add_argument("--size", type=int, default=8192, help="for `trivet bench` (default 8192)")
    parser.add_argument(
        "--pack", type=Path, metavar="FILE", help="only write a .tar.gz with all that it needs"
    )
    parser.add_argument("--wheel", type=Path, help="for --pack, which otherwise runs scripts/build-wheel")
    options = parse_with_run_options(parser, arguments, timeout=120)
    if options.pack and not options.pack.parent.is_dir():
        parser.error(f"there is no folder {options.pack.parent}")
    if options.wheel and not (options.pack and options.wheel.is_file()):
        parser.error("--wheel takes a file, and goes with --pack")
    if options.size < 2:
        parser.error("--size must be at least 2")
    options.tunes = not options.names
    families = {name: program.family for name, program in PROGRAMS.items()}
    options.names = chosen_programs(parser, options.names or ["gpu"], families)
    return options


def main(arguments: Sequence[str]) -> int:
    options = parse(arguments)
    if options.pack:
        pack(options.pack, options.wheel)
        return 0
    os.environ.update(TRIVET_DEVICES=os.environ.get("TRIVET_DEVICES") or "gpu", TPU_SKIP_MDS_QUERY="1")
    if not can_load(LOADER):
        add_library_folder(ROOT / LOADER_FOLDER)
    survey = Survey(options)
    with tempfile.TemporaryDirectory() as folder:
        register_nvidia_driver(Path(folder))
        survey.run_all(Path(folder))
    passed, failed, skipped = (len(survey.report[part]) for part in ("results", "failures", "skipped"))
    print(f"{passed} passed, {failed} failed, {skipped} skipped")
    return int(bool(failed or not passed))
