"""Runs real models on Trivet beside PyTorch, ONNX Runtime, OpenVINO and llama.cpp, and checks the answers.

Each ratio is the best peer's time divided by Trivet's, so above 1 Trivet is the faster. Peers that are not
installed are left out.
"""

import argparse
import json
import statistics
import time
from collections.abc import Callable, Sequence
from importlib.util import find_spec
from typing import Any

import numpy as np

from bench import chart
from bench.compare import parse_with_run_options
from bench.measure import FEWEST_CALLS, Failure, call_in_child, check_answers
from bench.models import in_jax, llama
from bench.models.architectures import ARCHITECTURES

# The modules that each needs.
PEERS = {
    "PyTorch": ["torch"],
    "ONNX Runtime": ["torch", "onnx", "onnxruntime"],
    "OpenVINO": ["torch", "onnx", "openvino"],
    "llama.cpp": ["gguf", "llama_cpp"],
}
LLAMAS = {
    f"smollm2_{phase}_{kind}": (kind, phase) for phase in ("prompt", "decode") for kind in llama.GGML_TYPES
}
TOLERANCE = 1e-3
# llama.cpp keeps its cache in f16, and for quantised weights it rounds activations to 8 bits. Its Q8_0 has
# a scale for each 32 weights, where the sample has one for each output.
LLAMA_TOLERANCES = {"f32": 0.01, "int8": 0.15, "int4": 0.15}
TIMED_SECONDS = 1.5
NAME_WIDTH, TIME_WIDTH = 28, 14


def peers_of(name: str) -> list[str]:
    if name in LLAMAS:
        return ["llama.cpp"]
    return ["PyTorch", "ONNX Runtime", "OpenVINO"] if ARCHITECTURES[name].is_exportable else ["PyTorch"]


def prepare(runtime: str, name: str) -> Callable[[], Any]:
    random = np.random.default_rng(0)
    if name in LLAMAS:
        return (llama.on_trivet if runtime == "Trivet" else llama.on_llama_cpp)(random, *LLAMAS[name])
    network = ARCHITECTURES[name].build(random)
    if runtime == "Trivet":
        return in_jax.on_trivet(network)
    from bench.models.in_torch import on_onnx_runtime, on_openvino, on_pytorch

    return {"PyTorch": on_pytorch, "ONNX Runtime": on_onnx_runtime, "OpenVINO": on_openvino}[runtime](network)


def measure_here(runtime: str, name: str) -> tuple[float, np.ndarray]:
    """The best call's seconds, and the answer."""
    call = prepare(runtime, name)
    answer = np.array(call())
    times: list[float] = []
    while len(times) < FEWEST_CALLS or sum(times) < TIMED_SECONDS:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times), answer


def compare(name: str, peers: list[str], options: argparse.Namespace) -> dict[str, float]:
    """Each runtime's best seconds. They take turns, so that noise falls on all."""
    best = dict.fromkeys(["Trivet", *peers], float("inf"))
    tolerance = LLAMA_TOLERANCES[LLAMAS[name][0]] if name in LLAMAS else TOLERANCE
    for _ in range(options.rounds):
        answers = {}
        for runtime in best:
            # This gives from the first call the code that Trivet by default reaches in the background.
            platform, settings = "trivet" if runtime == "Trivet" else "cpu", {"TRIVET_CPU_COMPILER": "llvm"}
            try:
                seconds, answers[runtime] = call_in_child(
                    measure_here, (runtime, name), platform, options.timeout, settings
                )
                check_answers([answers["Trivet"]], [answers[runtime]], tolerance)
            except Failure as failure:
                raise Failure(f"with {runtime}: {failure}") from None
            best[runtime] = min(best[runtime], seconds)
    return best


def parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    names = [*LLAMAS, *ARCHITECTURES]
    parser = argparse.ArgumentParser("python -m bench.models", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"default: all of {', '.join(names)}")
    options = parse_with_run_options(parser, arguments, timeout=300)
    if unknown := [name for name in options.names if name not in names]:
        parser.error(f"no model is called {unknown[0]}; choose from {', '.join(names)}")
    options.names = options.names or names
    return options


def main(arguments: Sequence[str] | None = None) -> int:
    options = parse(arguments)
    installed = [peer for peer, modules in PEERS.items() if all(map(find_spec, modules))]
    if not installed:
        print("No peer is installed. See docs/guide/performance.md, under Real models.")
        return 1
    runtimes = ["Trivet", *installed]
    print(f"{'ms':{NAME_WIDTH}}{''.join(f'{runtime:>{TIME_WIDTH}}' for runtime in runtimes)}  ratio")
    results, ratios, has_failed = {}, {}, False
    for name in options.names:
        if not (peers := [peer for peer in peers_of(name) if peer in installed]):
            print(f"{name:{NAME_WIDTH}}skipped: it needs {' or '.join(peers_of(name))}")
            continue
        try:
            results[name] = seconds = compare(name, peers, options)
        except Failure as failure:
            has_failed = True
            print(f"{name:{NAME_WIDTH}}FAILED {failure}", flush=True)
            continue
        best_peer = min(peers, key=seconds.__getitem__)
        ratios[f"{name}, beside {best_peer}"] = ratio = seconds[best_peer] / seconds["Trivet"]
        cells = (f"{seconds[runtime] * 1e3:.2f}" if runtime in seconds else "" for runtime in runtimes)
        print(
            f"{name:{NAME_WIDTH}}{''.join(cell.rjust(TIME_WIDTH) for cell in cells)}{ratio:7.2f}", flush=True
        )

    if ratios:
        mean, worst = statistics.geometric_mean(ratios.values()), min(ratios.values())
        print(f"geometric mean {mean:.2f}, worst {worst:.2f}")
        if options.chart:
            options.chart.write_text(
                chart.draw_ratios("Trivet beside the fastest other runtime", {"Runs": ratios})
            )
    if options.json:
        options.json.write_text(json.dumps(results, indent=1) + "\n")
    return int(has_failed)
