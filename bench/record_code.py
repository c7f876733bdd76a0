"""Records the plans and the generated code of the benchmark's programs, without the kernels' names.

A refactoring must leave them unchanged: record into one folder before it and another after, and `diff -r`.
"""

import argparse
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from os import cpu_count
from pathlib import Path

from bench.lowering import compilable_programs, stablehlo_of

TARGETS = {
    "cpu": ["--devices=cpu"],
    "opencl-cpu": ["--devices=opencl:0", "--option=opencl_schedule=cpu"],
    "opencl-gpu": ["--devices=opencl:0", "--option=opencl_schedule=gpu"],
}
KERNEL_NAME = re.compile(r"(kernel ?\d+:?) [^:\n]*")
SOURCE_POSITION = re.compile(r" +# .*")


def lower_programs(folder: Path) -> list[Path]:
    """Writes each program's StableHLO, unless the folder has it already."""
    folder.mkdir(parents=True, exist_ok=True)
    paths = []
    for name, program in compilable_programs().items():
        paths.append(folder / f"{name}.mlir")
        if not paths[-1].exists():
            paths[-1].write_text(stablehlo_of(program))
    return paths


def record(program: Path, target: str, folder: Path) -> None:
    command = [sys.executable, "-m", "trivet", "explain", "--code", *TARGETS[target], str(program)]
    text = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    (folder / f"{program.stem}.{target}.txt").write_text(
        SOURCE_POSITION.sub("", KERNEL_NAME.sub(r"\1", text))
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.record_code", description=__doc__)
    parser.add_argument("folder", type=Path, help="where the records go")
    parser.add_argument("programs", nargs="*", type=Path, help="further files of StableHLO")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    programs = lower_programs(options.folder.parent / "programs") + options.programs
    with ThreadPoolExecutor(cpu_count()) as pool:
        for job in [
            pool.submit(record, path, target, options.folder) for path in programs for target in TARGETS
        ]:
            job.result()


if __name__ == "__main__":
    main()
