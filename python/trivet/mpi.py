"""Builds Trivet's MPI module against the MPI of this machine. Run it once, as `python -m trivet.mpi`."""

import argparse
import os
import shlex
import subprocess
import sys
from pathlib import Path

PACKAGE = Path(__file__).absolute().parent
SOURCES = PACKAGE / "src"


def run_compiler(compiler: str, *arguments: str | Path) -> str:
    command = [*shlex.split(compiler), f"-I{SOURCES}", str(SOURCES / "mpi/module.c"), *map(str, arguments)]
    try:
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout
    except OSError as error:
        raise RuntimeError(
            f"cannot run {compiler}: {error.strerror}. Install Open MPI or MPICH with its headers (Debian: "
            "libopenmpi-dev or libmpich-dev), or load your site's module, or name its compiler with --mpicc."
        ) from error
    except subprocess.CalledProcessError as error:
        raise RuntimeError(f"{shlex.join(command)} failed:\n{error.stderr}") from error


def build(compiler: str, directory: Path) -> Path:
    """Returns the module's path. Its name says which launchers it serves."""
    family = "openmpi" if "#define OPEN_MPI " in run_compiler(compiler, "-E", "-dM") else "mpich"
    module = directory / f"libtrivet_{family}.so"
    # Running jobs may have the old file loaded.
    unfinished = module.with_suffix(f".{os.getpid()}")
    run_compiler(compiler, "-std=c11", "-O2", "-fPIC", "-shared", "-o", unfinished)
    return unfinished.replace(module)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m trivet.mpi", description=__doc__)
    parser.add_argument("--mpicc", default=os.environ.get("MPICC", "mpicc"), help="default $MPICC, or mpicc")
    parser.add_argument("--directory", type=Path, default=PACKAGE, help="default: this package's own")
    options = parser.parse_args()
    try:
        options.directory.mkdir(parents=True, exist_ok=True)
        if not os.access(options.directory, os.W_OK):
            raise RuntimeError(f"cannot write to {options.directory}. Choose another place with --directory.")
        module = build(options.mpicc, options.directory.absolute())
    except (RuntimeError, OSError) as error:
        sys.exit(f"trivet: {error}")
    print(f"Built {module}")
    if module.parent != PACKAGE:
        print(f"Give every process of a job TRIVET_MPI_MODULE={module}")


if __name__ == "__main__":
    main()
