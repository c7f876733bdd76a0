"""Checks that every #include points down the layers, and that folders stay small.

Takes the tree's root; the default is this one.
"""

import re
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

# From the top. A file belongs to the longest prefix of its path. Parts in one row may not include each other.
LAYERS = [
    ["tests/", "bench/"],
    ["tools/", "samples/"],
    ["plugin/"],
    ["runtime/"],
    ["compiler/"],
    ["compiler/schedule/"],
    ["compiler/fusion/"],
    ["compiler/codegen/"],
    ["compiler/optimize/"],
    ["compiler/spmd/"],
    ["compiler/decompose/"],
    ["compiler/normalize/"],
    ["compiler/cost/"],
    ["compiler/rewrite/"],
    ["compiler/read/"],
    ["compiler/ir/"],
    ["cpu/", "opencl/", "lapack/", "ffi/", "cluster/"],
    ["device/", "mpi/"],
    ["program/plan/"],
    ["program/kernel/"],
    ["base/"],
    ["pjrt_c_api/"],
]
DEPTH = {part: depth for depth, row in enumerate(LAYERS) for part in row}
BACK_ENDS = {"cpu/", "opencl/", "lapack/"}
BELOW_COMPILER = {"program/plan/", "program/kernel/", "base/"}
# Hosts reach the library through PJRT alone.
HOST_INCLUDES = {"tools/": {"base/", "pjrt_c_api/"}, "samples/": {"pjrt_c_api/"}}
MOST_FILES_IN_A_FOLDER = 42

INCLUDE = re.compile(r'\s*#\s*include\s*(["<])([^">]+)')


def part_of(path: str) -> str | None:
    return max((part for part in DEPTH if path.startswith(part)), key=len, default=None)


def may_include(part: str, other: str, included: str) -> bool:
    if part == other:
        return True
    if part in HOST_INCLUDES:
        return other in HOST_INCLUDES[part]
    if part.startswith("compiler/") and not other.startswith("compiler/"):
        return other in BELOW_COMPILER
    if part in ("plugin/", "runtime/") and other.startswith("compiler/"):
        return included == "compiler/compile.h"
    if part == "plugin/" and other in BACK_ENDS:
        return False
    return DEPTH[other] > DEPTH[part]


def violations_in(path: str, text: str) -> Iterator[str]:
    part = part_of(path)
    if part is None:
        yield f"{path}: its folder is in no layer; add it to scripts/check_layers.py"
        return
    for number, line in enumerate(text.splitlines(), 1):
        if match := INCLUDE.match(line):
            quote, included = match.groups()
            other = part_of(included)
            if ".." in included or (other is None and quote == '"'):
                yield f"{path}:{number}: write {included} from the root of the repository"
            elif other is not None and not may_include(part, other, included):
                yield f"{path}:{number}: {part} may not include {included}"


def sources(root: Path) -> Iterator[Path]:
    for folder in sorted(root.iterdir()):
        if folder.is_dir() and not folder.name.startswith((".", "build", "dist")):
            yield from sorted(path for path in folder.rglob("*") if path.suffix in (".c", ".h", ".def"))


def main() -> int:
    root = Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).resolve().parents[1]
    found = [
        violation
        for path in sources(root)
        for violation in violations_in(path.relative_to(root).as_posix(), path.read_text(encoding="utf-8"))
    ]
    for folder, count in Counter(path.parent for path in sources(root)).items():
        if count > MOST_FILES_IN_A_FOLDER:
            found.append(f"{folder.relative_to(root)}: {count} source files are too many; make subfolders")
    for violation in found:
        print(violation)
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
