"""Times Trivet's own f32 matmuls beside CLBlast's, on the same OpenCL device.

TRIVET_DEVICES is opencl unless set. The status is 1 if ours fall below 0.8 of CLBlast's speed at any size.
"""

import argparse
import os
import re
import subprocess
import sys
from collections.abc import Sequence

LEAST_RATIO = 0.8


def trivet(*arguments: str, stdin: str = "") -> str:
    devices = os.environ.get("TRIVET_DEVICES") or "opencl"
    command = [sys.executable, "-m", "trivet", *arguments, "--devices", devices]
    child = subprocess.run(command, input=stdin, stdout=subprocess.PIPE, text=True)
    if child.returncode != 0:
        sys.exit(child.returncode)
    return child.stdout


def gigaflops(size: int, with_clblast: bool) -> float:
    matrix = f"{size}x{size}xf32"
    program = f"""func.func @main(%a: tensor<{matrix}>, %b: tensor<{matrix}>) -> tensor<{matrix}> {{
        %c = stablehlo.dot %a, %b : (tensor<{matrix}>, tensor<{matrix}>) -> tensor<{matrix}>
        return %c : tensor<{matrix}>
    }}"""
    option = f"--option=clblast_from={1 if with_clblast else 'never'}"
    if ("library matmul" in trivet("explain", "-", option, stdin=program)) != with_clblast:
        sys.exit("CLBlast does not serve this device; set TRIVET_DEVICES to an OpenCL one.")
    report = trivet("bench", "-", f"{matrix}=0.5", f"{matrix}=3", option, stdin=program)
    return 2e-6 * size**3 / float(re.findall(r"best (\S+) ms", report)[0])


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser("python -m bench.clblast", description=__doc__)
    parser.add_argument("sizes", nargs="*", type=int, default=[256, 512, 1024, 2048])
    sizes = parser.parse_args(arguments).sizes
    print(f"{trivet('devices').splitlines()[0]}\n size  Trivet, GFLOP/s    CLBlast  ratio")
    ratios = []
    for size in sizes:
        ours, theirs = gigaflops(size, with_clblast=False), gigaflops(size, with_clblast=True)
        ratios.append(ours / theirs)
        print(f"{size:5}{ours:17.1f}{theirs:11.1f}{ratios[-1]:7.2f}", flush=True)
    return int(min(ratios) < LEAST_RATIO)


if __name__ == "__main__":
    sys.exit(main())
