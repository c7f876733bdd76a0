"""Compiles a program's kernels with the GPU makers' compilers, which need no GPU, and says what each uses.

    python -m bench.gpu.compilers program.mlir --profile h100

Compilers that are missing are left out. These variables name files that are not in their usual places:
TRIVET_NVVM (NVIDIA's libnvidia-nvvm.so.4), TRIVET_PTXAS, TRIVET_ROCM_BITCODE (the folder of ROCm's ocml.bc)
and TRIVET_OCLOC. BUILD_DIR names another build folder than `build`.
"""

import argparse
import ctypes
import functools
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

TRIVET = Path(__file__).resolve().parents[2] / os.environ.get("BUILD_DIR", "build") / "bin/trivet"
CLANG = "clang-19"
LIBCLC = Path("/usr/lib/clc")


class CompileError(Exception):
    """Trivet or a maker's compiler refused a program."""


@dataclass(frozen=True)
class Kernel:
    number: int  # as the plan has it
    name: str
    group_size: int
    options: str  # what the profile's driver is given
    source: str  # a whole program, whose entry is kernel0


@dataclass(frozen=True)
class Usage:
    registers: int  # of a work-item; for Intel, of a hardware thread, which runs a sub-group
    spilled_bytes: int  # likewise; AMD and Intel count private arrays too
    groups_per_unit: int  # that are resident at once
    matrix_instructions: int
    width: int  # of a sub-group
    assembly: str


@dataclass(frozen=True)
class Batch:
    """Kernels in one file, since a compiler takes longer to start than most of them take."""

    path: Path  # in a folder of its own
    options: list[str]
    group_sizes: dict[str, int]  # by entry


@dataclass(frozen=True)
class Compiler:
    name: str
    profile: str
    is_present: Callable[[], bool]
    compile: Callable[[Batch], dict[str, Usage]]


def output_of(*command: object, folder: Path | None = None, **variables: str) -> str:
    words = [str(word) for word in command]
    process = subprocess.run(
        words, cwd=folder, env=os.environ | variables, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    )
    output = process.stdout.decode(errors="replace")
    if process.returncode:
        raise CompileError(f"{' '.join(words)} failed:\n{output[-4000:]}")
    return output


def explain(program: Path, profile: str) -> str:
    return output_of(
        TRIVET, "explain", "--devices=opencl", f"--option=opencl_schedule={profile}", "--code", program
    )


def kernels_in(explanation: str) -> list[Kernel]:
    heading = r"^-- kernel (\d+): (\w+)\n// Work-groups of (\d+), built with (.*)\n"
    fields = re.split(heading, explanation.partition("\n== code\n")[2], flags=re.MULTILINE)[1:]
    return [
        Kernel(int(number), name, int(group_size), options, source)
        for number, name, group_size, options, source in zip(*[iter(fields)] * 5, strict=True)
    ]


def number_in(pattern: str, text: str, default: int | None = None) -> int:
    if match := re.search(pattern, text):
        return int(match[1])
    if default is None:
        raise CompileError(f"the compiler's output lacks {pattern!r}:\n{text[-1000:]}")
    return default


def split_by_entry(pattern: str, text: str) -> dict[str, str]:
    """The pattern's group is an entry's name, and what follows, up to the next match, is about that entry."""
    fields = re.split(pattern, text, flags=re.MULTILINE)
    return dict(zip(fields[1::2], fields[2::2], strict=True))


def ceil_divide(a: int, b: int) -> int:
    return -(-a // b)


def find_program(variable: str, *names: str) -> str | None:
    return os.environ.get(variable) or next(filter(None, map(shutil.which, names)), None)


def find_ptxas() -> str | None:
    return find_program("TRIVET_PTXAS", "ptxas", "/usr/local/cuda/bin/ptxas")


@functools.cache
def find_nvvm() -> ctypes.CDLL | None:
    named = os.environ.get("TRIVET_NVVM")
    try:
        return ctypes.CDLL(named or "libnvidia-nvvm.so.4")
    except OSError as error:
        if named:
            sys.exit(f"TRIVET_NVVM: {error}")
        return None


def h100_groups(group_size: int, registers: int, local_bytes: int) -> int:
    """Each quarter of a unit has 16,384 registers, which a warp takes 256 at a time, and 16 warps."""
    warps = 4 * min(16384 // (256 * ceil_divide(registers, 8)), 16)
    return min(warps // ceil_divide(group_size, 32), (228 << 10) // (local_bytes + 1024), 32)


def assemble_ptx(batch: Batch, ptx: str) -> dict[str, Usage]:
    path = batch.path.with_suffix(".ptx")
    path.write_text(ptx)
    caps = [option.replace("-cl-nv", "-") for option in batch.options if "maxrregcount" in option]
    log = output_of(find_ptxas(), "-v", "-arch=sm_90", *caps, path, "-o", path.with_suffix(".cubin"))
    bodies = split_by_entry(r"\.entry (\w+)\(", ptx)
    usages = {}
    for entry, report in split_by_entry(r"Compiling entry function '(\w+)'", log).items():
        registers = number_in(r"Used (\d+) registers", report)
        usages[entry] = Usage(
            registers,
            number_in(r"(\d+) bytes spill stores", report),
            h100_groups(batch.group_sizes[entry], registers, number_in(r"(\d+) bytes smem", report, 0)),
            len(re.findall(r"\bmma\.sync", bodies[entry])),
            32,
            bodies[entry],
        )
    return usages


def compile_with_nvvm(batch: Batch) -> dict[str, Usage]:
    """Calls the front end as NVIDIA's OpenCL driver does. The function is exported, but not documented."""
    library = find_nvvm()
    assert library
    source = batch.path.read_bytes()
    options = " ".join(["-cl-nv-arch sm_90 -nv-m64 -cl-nv-cstd=CL1.2 -Dcl_khr_fp64", *batch.options])
    log, ptx = ctypes.c_char_p(), ctypes.c_char_p()
    sources, lengths = (ctypes.c_char_p * 1)(source), (ctypes.c_size_t * 1)(len(source))
    failed = library.NvCliCompileProgram(
        sources, 1, lengths, options.encode(), ctypes.byref(log), ctypes.byref(ptx)
    )
    if failed or not ptx.value:
        raise CompileError(f"NVIDIA's compiler failed:\n{(log.value or b'').decode()[:4000]}")
    return assemble_ptx(batch, ptx.value.decode().partition(".metadata_section")[0])


def run_clang(batch: Batch, *arguments: object) -> str:
    options = [option for option in batch.options if not option.startswith("-cl-nv-")]
    path = batch.path.with_suffix(".s")
    output_of(CLANG, "-x", "cl", "-O3", "-S", *options, *arguments, batch.path, "-o", path)
    return path.read_text()


def linking(bitcode: Path) -> list[object]:
    return ["-Xclang", "-mlink-builtin-bitcode", "-Xclang", bitcode]


def compile_for_nvptx(batch: Batch) -> dict[str, Usage]:
    """Only ptxas allocates registers, so without it the first three figures are 0."""
    target = "-target nvptx64--nvidiacl -march=sm_90 -Xclang -target-feature -Xclang +ptx80 -Dasm=__asm__"
    ptx = run_clang(batch, *target.split(), *linking(LIBCLC / "nvptx64--nvidiacl.bc"))
    if find_ptxas():
        return assemble_ptx(batch, ptx)
    bodies = split_by_entry(r"\.entry (\w+)\(", ptx)
    return {entry: Usage(0, 0, 0, body.count("mma.sync"), 32, body) for entry, body in bodies.items()}


def find_rocm_bitcode() -> Path | None:
    usual = ["/opt/rocm/amdgcn/bitcode", "/usr/lib/llvm-19/lib/clang/19/amdgcn/bitcode"]
    named = os.environ.get("TRIVET_ROCM_BITCODE")
    return Path(named) if named else next((Path(f) for f in usual if Path(f, "ocml.bc").is_file()), None)


def compile_for_amd(processor: str, width: int, batch: Batch) -> dict[str, Usage]:
    target = ["-target", "amdgcn-amd-amdhsa", f"-mcpu={processor}"]
    assembly = run_clang(batch, *target, f"--rocm-device-lib-path={find_rocm_bitcode()}")
    return {
        # A unit has four SIMDs, and the occupancy counts the wavefronts of each.
        entry: Usage(
            number_in(r"; TotalNumVgprs: (\d+)", body, number_in(r"; NumVgprs: (\d+)", body)),
            number_in(r"; ScratchSize: (\d+)", body),
            4 * number_in(r"; Occupancy: (\d+)", body) // ceil_divide(batch.group_sizes[entry], width),
            len(re.findall(r"\bv_(?:wmma|mfma)_", body)),
            width,
            body,
        )
        for entry, body in split_by_entry(r"^(kernel\d+):", assembly).items()
    }


def find_ocloc() -> str | None:
    return find_program("TRIVET_OCLOC", "ocloc")


def compile_for_intel(device: str, unit_threads: int, batch: Batch) -> dict[str, Usage]:
    folder = batch.path.parent
    command = [find_ocloc(), "compile", "-file", batch.path, "-device", device, "--format", "zebin"]
    dumps = dict(IGC_ShaderDumpEnable="1", IGC_DumpToCustomDir=str(folder))
    output_of(*command, "-options", " ".join(batch.options), folder=folder, **dumps)
    # The binary describes its kernels in YAML.
    binary = next(folder.glob(f"{batch.path.stem}*.bin")).read_bytes().decode("latin-1")
    descriptions = binary[binary.index("\nkernels:\n") :].partition("\nkernels_misc_info:")[0]
    listings = [(path.name, path.read_text()) for path in sorted(folder.glob("*.asm"))]
    usages = {}
    for entry, facts in split_by_entry(r"^  - name: +(kernel\d+)$", descriptions).items():
        width, registers = number_in(r"simd_size: +(\d+)", facts), number_in(r"grf_count: +(\d+)", facts)
        own = [text for name, text in listings if f"_simd{width}_" in name and f".kernel {entry}\n" in text]
        groups = unit_threads * 128 // registers // ceil_divide(batch.group_sizes[entry], width)
        usages[entry] = Usage(
            registers,
            sum(map(int, re.findall(r"type: +scratch\n.*\n +size: +(\d+)", facts))),
            min(groups, (128 << 10) // number_in(r"slm_size: +(\d+)", facts, 1)),
            len(re.findall(r"\bdpas\.", own[-1])),
            width,
            own[-1],
        )
    return usages


def has_nvvm() -> bool:
    return bool(find_ptxas() and find_nvvm())


def has_nvptx() -> bool:
    return bool(shutil.which(CLANG)) and (LIBCLC / "nvptx64--nvidiacl.bc").is_file()


def has_amdgcn() -> bool:
    return bool(shutil.which(CLANG) and find_rocm_bitcode())


def has_ocloc() -> bool:
    return bool(find_ocloc())


COMPILERS = (
    Compiler("nvidia", "h100", has_nvvm, compile_with_nvvm),
    Compiler("nvptx", "h100", has_nvptx, compile_for_nvptx),
    Compiler("gfx1100", "radeon", has_amdgcn, functools.partial(compile_for_amd, "gfx1100", 32)),
    Compiler("gfx90a", "instinct", has_amdgcn, functools.partial(compile_for_amd, "gfx90a", 64)),
    Compiler("dg2", "arc", has_ocloc, functools.partial(compile_for_intel, "dg2-g10", 128)),
    Compiler("tgllp", "iris_xe", has_ocloc, functools.partial(compile_for_intel, "tgllp", 112)),
)


def present_compilers(profile: str) -> list[Compiler]:
    """The maker's own comes first."""
    return [compiler for compiler in COMPILERS if compiler.profile == profile and compiler.is_present()]


def compile_kernels(compiler: Compiler, kernels: Sequence[Kernel]) -> list[Usage]:
    """The kernels may be of several programs. Raises CompileError if one is refused."""
    alike: dict[tuple[str, str], dict[int, str]] = defaultdict(dict)
    for index, kernel in enumerate(kernels):
        prelude, start, rest = kernel.source.partition("\nTASK_FUNCTION task0")
        alike[kernel.options, prelude][index] = re.sub(r"\b(task|kernel)0\(", rf"\g<1>{index}(", start + rest)
    usages: dict[str, Usage] = {}
    for (options, prelude), bodies in alike.items():
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "kernels.cl")
            path.write_text(prelude + "".join(bodies.values()))
            sizes = {f"kernel{index}": kernels[index].group_size for index in bodies}
            usages |= compiler.compile(Batch(path, options.split(), sizes))
    return [usages[f"kernel{index}"] for index in range(len(kernels))]


def print_table(compiler: Compiler, program: Path, pattern: str) -> None:
    kernels = [k for k in kernels_in(explain(program, compiler.profile)) if re.search(pattern, k.name)]
    print(f"\n{program.stem} on {compiler.profile}, by {compiler.name}")
    print(f"{'kernel':28} group  width  registers  spilled bytes  groups a unit  matrix instructions")
    for kernel, usage in zip(kernels, compile_kernels(compiler, kernels), strict=True):
        print(
            f"{kernel.number:3} {kernel.name:24}{kernel.group_size:6}{usage.width:7}{usage.registers:11}"
            f"{usage.spilled_bytes:15}{usage.groups_per_unit:15}{usage.matrix_instructions:21}"
        )


def main(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("programs", nargs="+", type=Path, help="StableHLO files")
    parser.add_argument("--profile", action="append", choices=sorted({c.profile for c in COMPILERS}))
    parser.add_argument("--compiler", action="append", choices=[c.name for c in COMPILERS])
    parser.add_argument("--kernels", default="", help="a regular expression that selects them by name")
    options = parser.parse_args(arguments)
    compilers = [
        compiler
        for compiler in COMPILERS
        if compiler.profile in (options.profile or [compiler.profile])
        and compiler.name in (options.compiler or [compiler.name])
        and compiler.is_present()
    ]
    if not compilers:
        print("None of those compilers is installed; --help says how to name them.", file=sys.stderr)
        return 1
    try:
        for program in options.programs:
            for compiler in compilers:
                print_table(compiler, program, options.kernels)
    except CompileError as error:
        print(error, file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
