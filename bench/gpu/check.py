"""Says what programs would cost a GPU, without one, and compares that with recorded limits.

For each device profile, `trivet explain` gives launches, host waits, memory sectors and bank conflicts. The
makers' compilers that are installed (see bench.gpu.compilers) give registers, spills and occupancy.
"""

import argparse
import json
import os
import re
import runpy
import sys
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from bench.gpu.compilers import (
    COMPILERS,
    CompileError,
    Compiler,
    Usage,
    compile_kernels,
    explain,
    kernels_in,
    present_compilers,
)

Figures = dict[str, float]  # by column; one that does not apply is absent
Rows = dict[str, Figures]  # by a program's name and a profile's or a compiler's, with a space between

PROFILES = list(dict.fromkeys(compiler.profile for compiler in COMPILERS))


@dataclass(frozen=True)
class Column:
    name: str
    decimals: int = 0
    slack: float | None = 0  # the share by which it may be worse than its record; None if it has no limit
    more_is_better: bool = False
    when_absent: float | None = None  # None if only a missing tool leaves it out

    def is_worse(self, value: float, than: float) -> bool:
        if self.slack is None:
            return False
        return value * (1 + self.slack) < than if self.more_is_better else value > than * (1 + self.slack)


# The slack allows for the trace's sampling, and for the whims of register allocation.
SCHEDULE_COLUMNS = (
    Column("launches"),
    Column("copies"),
    Column("waits"),
    Column("global MB", 3, 0.05, when_absent=0),
    Column("sectors", 2, 0.05, when_absent=1),
    Column("banks", 2, 0.05, when_absent=1),
)
COMPILER_COLUMNS = (
    Column("kernels", slack=None),
    Column("registers", slack=0.15),
    Column("spilled bytes", slack=0.25),
    Column("groups a unit", slack=None),
    Column("spilling"),
    Column("alone on a unit"),
    Column("with matrix ops", more_is_better=True),
)


def schedule_figures(explanation: str) -> Figures:
    run = re.search(r"^One run: (\d+) launches, (\d+) copies, (\d+) host waits", explanation, re.MULTILINE)
    total = re.search(r"^total +(\S+) +(\S+) +\S+ +(\S+)$", explanation, re.MULTILINE)
    if not run or not total:
        raise CompileError(f"trivet explain has no report of launches:\n{explanation[:2000]}")
    return {
        column.name: float(word) if column.decimals else int(word)
        for column, word in zip(SCHEDULE_COLUMNS, run.groups() + total.groups(), strict=True)
        if word != "-"
    }


def compiler_figures(usages: Sequence[Usage]) -> Figures:
    """The worst kernel's figures, and how many kernels are of each kind."""
    figures: Figures = {
        "kernels": len(usages),
        "with matrix ops": sum(usage.matrix_instructions > 0 for usage in usages),
    }
    if any(usage.registers for usage in usages):
        figures |= {
            "registers": max(usage.registers for usage in usages),
            "spilled bytes": max(usage.spilled_bytes for usage in usages),
            "groups a unit": min(usage.groups_per_unit for usage in usages),
            "spilling": sum(usage.spilled_bytes > 0 for usage in usages),
            "alone on a unit": sum(usage.groups_per_unit < 2 for usage in usages),
        }
    return figures


def explain_all(programs: dict[str, Path], profile: str) -> dict[str, str]:
    """Leaves out the programs in f64, if the profile lacks it."""
    explanations = {}
    for name, path in programs.items():
        try:
            explanations[name] = explain(path, profile)
        except CompileError as error:
            if not re.search("has no f64|computes in f64", str(error)):
                raise
    return explanations


def compile_all(compiler: Compiler, explanations: dict[str, str]) -> Rows:
    kernels = {name: kernels_in(text) for name, text in explanations.items()}
    distinct = {kernel.source: kernel for own in kernels.values() for kernel in own}
    usages = dict(zip(distinct, compile_kernels(compiler, [*distinct.values()]), strict=True))
    return {
        f"{name} {compiler.name}": compiler_figures([usages[kernel.source] for kernel in own])
        for name, own in kernels.items()
    }


def measure(
    programs: dict[str, Path], profiles: Sequence[str], compilers: Sequence[Compiler]
) -> tuple[Rows, Rows]:
    """The rows of the profiles, and those of the compilers."""
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        explanations = dict(
            zip(profiles, pool.map(lambda p: explain_all(programs, p), profiles), strict=True)
        )
        compiled = list(pool.map(lambda c: compile_all(c, explanations[c.profile]), compilers))
    schedules = {
        f"{name} {profile}": schedule_figures(text)
        for profile in profiles
        for name, text in explanations[profile].items()
    }
    return schedules, {key: figures for rows in compiled for key, figures in rows.items()}


def print_table(rows: Rows, title: str, columns: Sequence[Column]) -> None:
    lines = [["program", title, *(column.name for column in columns)]]
    for key in sorted(rows, key=lambda key: key.rpartition(" ")[0]):
        cells = [f"{rows[key][c.name]:.{c.decimals}f}" if c.name in rows[key] else "-" for c in columns]
        lines.append([*key.rsplit(" ", 1), *cells])
    widths = [max(map(len, cells)) for cells in zip(*lines, strict=True)]
    for line in lines:
        print("  ".join(f"{cell:{'<' if i < 2 else '>'}{widths[i]}}" for i, cell in enumerate(line)))
    print()


def worsenings(before: Rows, after: Rows) -> Iterator[str]:
    for key in sorted(before.keys() & after.keys()):
        for column in SCHEDULE_COLUMNS + COMPILER_COLUMNS:
            old, new = (rows[key].get(column.name, column.when_absent) for rows in (before, after))
            if old is not None and new is not None and column.is_worse(new, than=old):
                yield f"{key}: {column.name} went from {old} to {new}"


def check_limits(rows: Rows, asked: set[str], path: Path, updates: bool) -> int:
    """An update keeps the rows that were not asked for, such as those of a compiler that is absent."""
    limits: Rows = json.loads(path.read_text()) if path.exists() or not updates else {}
    failures = list(worsenings(limits, rows))
    failures += [f"{key}: it now needs f64" for key in sorted(asked & limits.keys() - rows.keys())]
    if updates:
        kept = {key: row for key, row in limits.items() if key not in asked}
        lines = [f"  {json.dumps(key)}: {json.dumps(row)}" for key, row in sorted((kept | rows).items())]
        path.write_text("{\n" + ",\n".join(lines) + "\n}\n")
        print(*failures, f"Recorded {len(rows)} rows in {path}.", sep="\n")
        return 0
    failures += [f"{key}: there are no limits" for key in rows if key not in limits]
    if failures:
        print(*failures, f"If that is intended, --update records it in {path}.", sep="\n")
        return 1
    print(f"All {len(rows)} rows are within the limits in {path}.")
    if gains := len(list(worsenings(rows, limits))):
        print(f"{gains} figures are better than recorded; --update tightens their limits.")
    return 0


def lower(names: Sequence[str], workloads: Path | None, folder: Path) -> dict[str, Path]:
    """Writes the programs of those names or families, or all of them."""
    # JAX takes seconds to load, and StableHLO files do not need it.
    import jax

    from bench.lowering import compilable_programs, stablehlo_of
    from bench.programs import Program

    jax.config.update("jax_platforms", "trivet,cpu")
    if workloads:
        entries = runpy.run_path(str(workloads))["WORKLOADS"]
        known = {name: Program(build, family) for name, (family, _, build) in entries.items()}
    else:
        known = compilable_programs()
    if unknown := set(names) - known.keys() - {program.family for program in known.values()}:
        raise CompileError(f"There is no program, family or file called {', '.join(sorted(unknown))}.")
    paths = {}
    for name, program in known.items():
        if not names or name in names or program.family in names:
            paths[name] = folder / f"{name}.mlir"
            paths[name].write_text(stablehlo_of(program))
    return paths


def find_programs(words: Sequence[str], workloads: Path | None, folder: Path) -> dict[str, Path]:
    files: dict[str, Path] = {}
    for path in filter(Path.is_file, map(Path, words)):
        if files.setdefault(path.stem, path) != path:
            raise CompileError(f"{files[path.stem]} and {path} would share a row; rename one.")
    names = [word for word in words if not Path(word).is_file()]
    return files | (lower(names, workloads, folder) if names or workloads or not files else {})


def choose_compilers(options: argparse.Namespace) -> list[Compiler]:
    if options.compiler is None:
        return [compiler for profile in options.profile for compiler in present_compilers(profile)]
    named = [compiler for compiler in COMPILERS if compiler.name in options.compiler]
    for compiler in named:
        if compiler.profile not in options.profile:
            raise CompileError(f"The compiler {compiler.name} is for the profile {compiler.profile}.")
        if not compiler.is_present():
            raise CompileError(f"The compiler {compiler.name} is not installed; see bench.gpu.compilers.")
    return named


def parse(arguments: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench.gpu.check", description=__doc__)
    add = parser.add_argument
    add("programs", nargs="*", help="names or families of programs, or StableHLO files; by default, all")
    add("--workloads", type=Path, metavar="FILE", help="take the programs from this file's WORKLOADS")
    add("--profile", nargs="+", choices=PROFILES, default=PROFILES)
    add("--compiler", nargs="*", choices=[c.name for c in COMPILERS], help="by default, those installed")
    add("--limits", type=Path, metavar="FILE", help="fail if a figure is worse than this record allows")
    add("--update", action="store_true", help="write the figures into that record instead")
    options = parser.parse_args(arguments)
    if options.update and not options.limits:
        parser.error("--update needs --limits")
    return options


def main(arguments: Sequence[str]) -> int:
    options = parse(arguments)
    try:
        compilers = choose_compilers(options)
        with tempfile.TemporaryDirectory() as folder:
            programs = find_programs(options.programs, options.workloads, Path(folder))
            schedules, compiled = measure(programs, options.profile, compilers)
        print_table(schedules, "profile", SCHEDULE_COLUMNS)
        if compiled:
            print_table(compiled, "compiler", COMPILER_COLUMNS)
        targets = [*options.profile, *(compiler.name for compiler in compilers)]
        asked = {f"{name} {target}" for name in programs for target in targets}
        return (
            check_limits(schedules | compiled, asked, options.limits, options.update) if options.limits else 0
        )
    except (CompileError, OSError, json.JSONDecodeError) as error:
        print(error, file=sys.stderr)
        return 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
