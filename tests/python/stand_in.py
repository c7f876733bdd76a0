"""Runs a process on the stand-in OpenCL driver of tests/c/stand_in, and reads what it asked of the driver.

conftest.py's fixture `stand_in` is a `StandIn`.
"""

import json
import os
import sys
import textwrap
from dataclasses import dataclass

# Descriptions for `gpus`, with the figures that the makers publish. tests/c/stand_in/devices.c has the keys.
H100 = dict(name="H100", vendor=0x10DE, units=132, clock=1980)
RTX_4060 = dict(name="RTX 4060", vendor=0x10DE, units=24, clock=2400)
ARC = dict(name="Arc A770", vendor=0x8086, units=512, eus_per_subslice=16, clock=2400)
IRIS_XE = dict(name="Iris Xe", vendor=0x8086, units=96, eus_per_subslice=16, clock=1300, unified=1)

PRELUDE = """\
import os
import jax, jax.numpy as jnp, numpy as np

def mark():
    with open(os.environ["STAND_IN_LOG"], "a") as log:
        print('{"name": "mark"}', file=log)
"""


@dataclass
class Call:
    name: str
    thread: str = ""
    queue: int = -1  # numbered in the order of creation
    device: int = -1  # the queue's place in `gpus`
    blocks: bool = False
    refusal: int = 0  # the error that the stand-in gave
    bytes: int = 0  # of a read or a write
    work_items: int = 0  # of a launch


class Calls(list[Call]):
    def named(self, name):
        return Calls(call for call in self if call.name == name)

    @property
    def launches(self):
        return self.named("clEnqueueNDRangeKernel")

    @property
    def waits(self):
        return Calls(call for call in self if call.blocks)

    @property
    def marked(self):
        """The calls between a script's first mark() and its last."""
        marks = [i for i, call in enumerate(self) if call.name == "mark"]
        return Calls(self[marks[0] + 1 : marks[-1]])


@dataclass
class Outcome:
    stdout: str
    stderr: str
    calls: Calls


class StandIn:
    def __init__(self, run, build, folder):
        self.run_process, self.build, self.log = run, build, folder / "opencl-calls.jsonl"

    def run(self, *command, gpus=(H100,), **options):
        """Takes the options of the fixture `run`, such as STAND_IN_FREE_BYTES=1000 or status=1."""
        folders = filter(None, [str(self.build / "stand_in"), os.environ.get("LD_LIBRARY_PATH")])
        variables = dict(
            LD_LIBRARY_PATH=os.pathsep.join(folders),
            STAND_IN_GPUS=";".join("|".join(f"{key}={value}" for key, value in gpu.items()) for gpu in gpus),
            STAND_IN_LOG=self.log,
            TRIVET_DEVICES="opencl",
            TRIVET_OPENCL_SCHEDULE="auto",
        )
        self.log.write_text("")
        process = self.run_process(*command, **variables | options)
        calls = Calls(Call(**json.loads(line)) for line in self.log.read_text().splitlines())
        return Outcome(process.stdout, process.stderr, calls)

    def trivet(self, *arguments, **options):
        return self.run(self.build / "bin/trivet", *arguments, **options)

    def python(self, script, **options):
        """The script has jax, jnp, np and mark()."""
        return self.run(sys.executable, "-c", PRELUDE + textwrap.dedent(script), **options)
