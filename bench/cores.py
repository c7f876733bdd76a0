"""Each program's speed-up limit on many cores, from the times of its tasks on one.

It is a bound, not a measurement: it assumes that cores share neither memory bandwidth nor caches.
"""

import argparse
import json
import runpy
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jaxlib import xla_client

from bench.compare import chosen_programs
from bench.measure import Failure, call_in_child, timed, traced
from bench.programs import PROGRAMS, Program

NAME_WIDTH = 26
TURN_SECONDS = 0.05
MOST_CALLS_IN_TURN = 4


@dataclass(frozen=True)
class Step:
    """One run of a step. Times are in seconds, and the last five fields are sums over its parallel loops."""

    title: str
    time: float
    loops: int = 0
    threads: int = 0
    tasks: int = 0
    loop_time: float = 0
    longest_thread: float = 0

    def parallel_time(self, fork_join: float) -> float:
        return self.time - self.loop_time + self.longest_thread + self.loops * fork_join


@dataclass(frozen=True)
class Loss:
    """All the runs of steps with one title."""

    title: str
    runs: int
    tasks: float  # in a parallel loop, on average; 0 if it has none
    threads: float
    share: float  # of the program's time on many cores
    speed_up: float


@dataclass(frozen=True)
class Limit:
    one_core: float  # seconds
    all_tasks: float  # of the program for many cores, one after the other
    many_cores: float
    limit: float
    with_call: float  # the limit for a caller that waits for each result
    losses: list[Loss]  # from the most time lost against a perfect speed-up


@dataclass(frozen=True)
class Call:
    steps: list[Step]
    overhead: float  # outside the program: JAX's dispatch, and the runtime's


def runs_of_steps(calls: Sequence[Call]) -> Iterable[list[Step]]:
    """Gathers each run of each step from all the calls."""
    gathered: dict[tuple[str, int], list[Step]] = {}
    for call in calls:
        seen: Counter[str] = Counter()
        for step in call.steps:
            gathered.setdefault((step.title, seen[step.title]), []).append(step)
            seen[step.title] += 1
    return gathered.values()


def find_limit(alone: Sequence[Call], divided: Sequence[Call], cores: int, fork_join: float) -> Limit:
    """`alone` are calls of the program as compiled for one thread, and `divided` as compiled for `cores`."""
    by_title: dict[str, list[tuple[Step, float, float]]] = {}
    for runs in runs_of_steps(divided):
        best = runs[0], min(run.time for run in runs), min(run.parallel_time(fork_join) for run in runs)
        by_title.setdefault(runs[0].title, []).append(best)
    times = {title: (sum(r[1] for r in runs), sum(r[2] for r in runs)) for title, runs in by_title.items()}
    all_tasks, many_cores = (sum(pair[side] for pair in times.values()) for side in (0, 1))
    # One core could also run the divided program, so noise or a better blocking cannot raise the limit.
    one_core = min(sum(min(run.time for run in runs) for runs in runs_of_steps(alone)), all_tasks)

    losses = []
    for title in sorted(times, key=lambda title: times[title][0] / cores - times[title][1]):
        steps, (serial, parallel) = [run[0] for run in by_title[title]], times[title]
        loops = max(sum(step.loops for step in steps), 1)
        tasks, threads = (
            sum(step.tasks for step in steps) / loops,
            sum(step.threads for step in steps) / loops,
        )
        losses.append(Loss(title, len(steps), tasks, threads, parallel / many_cores, serial / parallel))
    overhead = min(call.overhead for call in divided)
    with_call = (one_core + overhead) / (many_cores + overhead)
    return Limit(
        one_core, all_tasks, many_cores, one_core / many_cores if many_cores else 1, with_call, losses
    )


def read_calls(events: Sequence[jax.profiler.ProfileEvent], durations: Sequence[float]) -> list[Call]:
    """Takes the trace of some calls, and their times as Python saw them."""
    calls: list[Call] = []
    for event in sorted(events, key=lambda event: (event.start_ns, -event.duration_ns)):
        stats, seconds = dict(event.stats), event.duration_ns * 1e-9
        if stats["category"] == "program":
            calls.append(Call([], durations[len(calls)] - seconds))
        elif stats["category"] not in ("control", "transfer"):
            counts = (stats.get(name, 0) for name in ("loops", "threads", "tasks"))
            times = (stats.get(name, 0) * 1e-9 for name in ("loop_ns", "longest_thread_ns"))
            title = stats["step"] + (f" ({Path(stats['source']).name})" if "source" in stats else "")
            calls[-1].steps.append(Step(title, seconds, *counts, *times))
    return calls


def prepare(function: Any, arguments: Sequence[Any], threads: int) -> Callable[[], float]:
    """Compiles for simulated threads. Gives a function that makes one call, and returns its time."""
    (device,) = xla_client.make_c_api_client("trivet", {"simulated_threads": threads}).devices()
    donated: Any = getattr(function, "donate", ())
    placed = list(jax.block_until_ready(jax.device_put(arguments, device)))
    compiled = jax.jit(function, donate_argnums=donated).lower(*placed).compile()

    def call() -> float:
        duration, outputs = timed(lambda: compiled(*placed))
        if donated != ():
            placed[donated] = outputs[1]
        return duration

    return call


def trace_in_turns(sides: Sequence[Callable[[], float]], rounds: int) -> list[list[Call]]:
    """The sides take turns, so that noise falls on both. A short program's turn has several calls."""
    made: list[tuple[int, float]] = []

    def take_turns() -> None:
        for side in rounds * [*range(len(sides))]:
            turn: list[float] = []
            while sum(turn) < TURN_SECONDS and len(turn) < MOST_CALLS_IN_TURN:
                turn.append(sides[side]())
            made.extend((side, duration) for duration in turn)

    events, is_whole = traced(take_turns)
    if not is_whole:
        raise RuntimeError("the program has too many steps to trace")
    calls = read_calls(events, [duration for _, duration in made])
    return [
        [call for call, (own, _) in zip(calls, made, strict=True) if own == side]
        for side in range(len(sides))
    ]


def load_programs(workloads: Path | None) -> dict[str, Program]:
    if workloads is None:
        return {name: p for name, p in PROGRAMS.items() if not p.is_eager and p.family != "gpu"}
    table = runpy.run_path(str(workloads))["WORKLOADS"]
    return {name: Program(build, family) for name, (family, _, build) in table.items()}


def limit_here(name: str, options: argparse.Namespace) -> Limit:
    function, arguments = load_programs(options.workloads)[name].build(np.random.default_rng(0))
    jax.devices()  # loads the plugin
    sides = [prepare(function, arguments, threads) for threads in (1, options.cores)]
    alone, divided = trace_in_turns(sides, options.rounds)
    return find_limit(alone, divided, options.cores, options.fork_join * 1e-6)


def print_limit(name: str, limit: Limit, step_count: int) -> None:
    times = "".join(
        f"{seconds * 1e3:13.3f}" for seconds in (limit.one_core, limit.all_tasks, limit.many_cores)
    )
    print(f"{name:{NAME_WIDTH}}{times}{limit.limit:7.1f}{limit.with_call:11.1f}")
    for loss in limit.losses[:step_count]:
        how = f"{loss.tasks:.0f} tasks on {loss.threads:.0f} threads" if loss.tasks else "serial"
        print(f"    {loss.share:4.0%} at {loss.speed_up:4.1f}  {loss.runs} x {loss.title}: {how}")
    sys.stdout.flush()


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser("python -m bench.cores", description=__doc__)
    parser.add_argument("names", nargs="*", help="programs or families (default: all)")
    parser.add_argument("--workloads", type=Path, help="a file of other programs, in a table WORKLOADS")
    parser.add_argument("--cores", type=int, default=16, help="(default 16)")
    parser.add_argument("--fork-join", type=float, default=2, help="µs for each parallel loop (default 2)")
    parser.add_argument("--rounds", type=int, default=3, help="turns of each compilation (default 3)")
    parser.add_argument("--steps", type=int, default=3, help="how many to name for each program (default 3)")
    parser.add_argument("--timeout", type=float, default=120, help="seconds for each program (default 120)")
    parser.add_argument("--json", type=Path, help="where to write the figures")
    options = parser.parse_intermixed_args(arguments)
    if min(options.cores, options.rounds) < 1:
        parser.error("--cores and --rounds must be at least 1")
    programs = load_programs(options.workloads)
    families = {name: program.family for name, program in programs.items()}
    names = chosen_programs(parser, options.names or list(programs), families)

    headings = "".join(f"{heading:>13}" for heading in ("one core", "all tasks", f"{options.cores} cores"))
    print(f"{'ms':{NAME_WIDTH}}{headings}  limit  with call")
    report, failed = {}, False
    for name in names:
        program = programs[name]
        if program.missing_modules:
            continue
        settings = dict(TRIVET_DEVICES="cpu", TRIVET_CPU_COMPILER="llvm")
        settings["JAX_ENABLE_X64"] = str(int(program.has_64_bit_types))
        try:
            limit = call_in_child(limit_here, (name, options), "trivet", options.timeout, settings)
        except Failure as failure:
            print(f"{name:{NAME_WIDTH}}FAILED: {failure}", flush=True)
            failed = True
            continue
        print_limit(name, limit, options.steps)
        report[name] = asdict(limit)
    if options.json:
        options.json.write_text(json.dumps(report, indent=1) + "\n")
    return int(failed)


if __name__ == "__main__":
    # The child unpickles functions by their module's name, which must not be __main__.
    import bench.cores

    sys.exit(bench.cores.main())
