"""Checks that every #include points down the layers. Takes the tree's root; the default is this one."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

# From the top. A file belongs to the longest prefix of its path. Parts in one row may not include each other.
LAYERS = [
    ["tests/", "bench/"],
    ["tools/", "samples/"],
    ["plugin/"],
    ["runtime/"],
    ["cpu/", "opencl/", "lapack/", "ffi/", "cluster/"],
    ["device/", "mpi/"],
    ["compiler/"],
    ["compiler/plan/"],
    ["compiler/kernel/"],
    ["compiler/spmd/"],
    ["compiler/passes/"],
    ["compiler/read/"],
    ["compiler/ir/"],
    ["base/"],
    ["pjrt_c_api/"],
]
DEPTH = {part: depth for depth, row in enumerate(LAYERS) for part in row}
# Hosts reach the library through PJRT alone.
HOST_INCLUDES = {"tools/": {"base/", "pjrt_c_api/"}, "samples/": {"pjrt_c_api/"}}

INCLUDE = re.compile(r'\s*#\s*include\s*(["<])([^">]+)')


def part_of(path: str) -> str | None:
    return max((part for part in DEPTH if path.startswith(part)), key=len, default=None)


def may_include(part: str, other: str) -> bool:
    if part == other:
        return True
    return other in HOST_INCLUDES[part] if part in HOST_INCLUDES else DEPTH[other] > DEPTH[part]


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
            elif other is not None and not may_include(part, other):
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
    for violation in found:
        print(violation)
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
