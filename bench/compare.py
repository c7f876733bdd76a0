"""Runs programs on one JAX platform beside a baseline, checks the answers, and compares the costs.

Each ratio is the baseline's figure divided by the platform's, so above 1 the platform is the better.
"""

import argparse
import json
import statistics
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import jax

from bench.chart import draw
from bench.measure import Failure, check_answers, measure
from bench.programs import PROGRAMS, Program
from bench.programs.overheads import recurrence

Report = dict[str, Any]

# The heading, unit and decimals with which each cost is printed.
COLUMNS = {"run": ("run, ms", 1e-3, 3), "compile": ("compile, ms", 1e-3, 0), "memory": ("host MiB", 2**20, 0)}
NAME_WIDTH = 26

GROWTH = "compile_growth"
GROWTH_STEPS = (150, 1500)
GROWTH_LIMIT = 12


def compare(program: Program, options: argparse.Namespace, report: Report) -> Report:
    """The best of each cost on each side. The sides take turns, so that noise falls on both."""
    rounds = []
    for _ in range(options.rounds):
        ours, theirs = (measure(program, p, options.timeout) for p in (options.platform, options.baseline))
        check_answers(ours.outputs, theirs.outputs, program.tolerance)
        report["devices"] = dict(platform=ours.device, baseline=theirs.device)
        rounds.append((ours.costs, theirs.costs))
    platform, baseline = ({cost: min(r[side][cost] for r in rounds) for cost in COLUMNS} for side in (0, 1))
    ratios = {cost: baseline[cost] / platform[cost] for cost in COLUMNS}
    return dict(family=program.family, platform=platform, baseline=baseline, ratios=ratios)


def compile_growth(options: argparse.Namespace) -> dict[int, float]:
    """The platform's compile time by steps. XLA needs many minutes for these, so it runs them as loops."""
    seconds = {}
    for steps in GROWTH_STEPS:
        unrolled, loop = (Program(partial(recurrence, steps=steps, is_unrolled=u), "") for u in (True, False))
        rounds = [measure(unrolled, options.platform, options.timeout) for _ in range(options.rounds)]
        check_answers(
            rounds[0].outputs, measure(loop, options.baseline, options.timeout).outputs, loop.tolerance
        )
        seconds[steps] = min(measurement.costs["compile"] for measurement in rounds)
    return seconds


def run_growth(options: argparse.Namespace, report: Report) -> None:
    report[GROWTH] = seconds = compile_growth(options)
    few, many = GROWTH_STEPS
    growth = seconds[many] / seconds[few]
    print(
        f"{GROWTH:{NAME_WIDTH}}{few} steps in {seconds[few]:.3f} s, {many} in {seconds[many]:.3f} s", end=""
    )
    print(f": {growth:.1f} times as long")
    if growth > GROWTH_LIMIT:
        raise Failure(f"that is over {GROWTH_LIMIT} times")


def run_program(name: str, options: argparse.Namespace, report: Report) -> None:
    program = PROGRAMS[name]
    if program.missing_modules:
        report["skipped"][name] = f"pip install {program.missing_modules}"
        print(f"{name:{NAME_WIDTH}}skipped: {report['skipped'][name]}")
        return
    report["results"][name] = result = compare(program, options, report)
    cells = (
        "".join(
            f"{result[side][cost] / unit:{width}.{decimals}f}"
            for side, width in [("platform", 13), ("baseline", 10)]
        )
        + f"{result['ratios'][cost]:7.2f}"
        for cost, (_, unit, decimals) in COLUMNS.items()
    )
    print(f"{name:{NAME_WIDTH}}{''.join(cells)}", flush=True)


def summarise(results: Report) -> Report:
    summary = {}
    for cost in COLUMNS:
        ratios = sorted((result["ratios"][cost], name) for name, result in results.items())
        values = [ratio for ratio, _ in ratios]
        mean, median = statistics.geometric_mean(values), statistics.median(values)
        summary[cost] = dict(geometric_mean=mean, median=median, worst=values[0])
        print(
            f"{cost}: geometric mean {mean:.2f}, median {median:.2f}, worst {values[0]:.2f} ({ratios[0][1]})"
        )
    return summary


def parse_with_run_options(
    parser: argparse.ArgumentParser, arguments: Sequence[str] | None, timeout: float
) -> argparse.Namespace:
    """Adds the options for rounds, the time limit and the reports, and checks them."""
    parser.add_argument("--rounds", type=int, default=1, help="processes for each figure (default 1)")
    parser.add_argument(
        "--timeout", type=float, default=timeout, help="seconds for each process (default %(default)s)"
    )
    parser.add_argument("--json", type=Path, help="where to write the figures")
    parser.add_argument("--chart", type=Path, help="where to write an SVG chart of them")
    options = parser.parse_intermixed_args(arguments)
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    for path in filter(None, [options.json, options.chart]):
        if not path.parent.is_dir():
            parser.error(f"there is no folder {path.parent}")
    return options


def chosen_programs(
    parser: argparse.ArgumentParser, wanted: list[str], families: dict[str, str]
) -> list[str]:
    """`wanted` has programs and families, and `families` each program's family."""
    known = [*dict.fromkeys(families.values()), *families]
    if unknown := [name for name in wanted if name not in known]:
        parser.error(f"nothing is called {unknown[0]}; choose from {', '.join(known)}")
    return [name for name, family in families.items() if name in wanted or family in wanted]


def parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m bench", description=__doc__)
    parser.add_argument(
        "names", nargs="*", help="programs or families (default: all but cliffs, gpu and pallas)"
    )
    parser.add_argument("--platform", default="trivet", help="a value for JAX_PLATFORMS (default trivet)")
    parser.add_argument("--baseline", default="cpu", help="another, such as cuda (default cpu)")
    options = parse_with_run_options(parser, arguments, timeout=120)

    families = {name: program.family for name, program in PROGRAMS.items()} | {GROWTH: "overheads"}
    # The cliffs were chosen for their extreme ratios, which would distort the mean.
    usual = [name for name, family in families.items() if family not in ("cliffs", "gpu", "pallas")]
    options.names = chosen_programs(parser, options.names or usual, families)
    return options


def main(arguments: Sequence[str] | None = None) -> int:
    options = parse(arguments)
    report: Report = dict(platform=options.platform, baseline=options.baseline, jax=jax.__version__)
    report |= dict(results={}, skipped={}, failures={})
    print(
        " " * NAME_WIDTH
        + "".join(f"{title:>13}{options.baseline:>10}  ratio" for title, _, _ in COLUMNS.values())
    )
    for name in options.names:
        try:
            if name == GROWTH:
                run_growth(options, report)
            else:
                run_program(name, options, report)
        except Failure as failure:
            report["failures"][name] = str(failure)
            print(f"{name:{NAME_WIDTH}}FAILED: {failure}", flush=True)

    if report["results"]:
        report["summary"] = summarise(report["results"])
        if options.chart:
            options.chart.write_text(draw(report))
    if options.json:
        options.json.write_text(json.dumps(report, indent=1) + "\n")
    failed, skipped = len(report["failures"]), len(report["skipped"])
    print(f"{len(options.names) - failed - skipped} passed, {failed} failed, {skipped} skipped")
    return 1 if failed else 0
