"""Writes the fuzzers' first inputs and their dictionary into the folder that is named.

The programs are what JAX makes of the functions here, and the tests' own. Sizes are mostly distinct primes,
so that replacing one number throughout gives another valid program.
"""

import contextlib
import os
import re
import shutil
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.interpreters import mlir
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

ROOT = Path(__file__).resolve().parents[2]
# The last byte of a program's input: the back end in its low three bits, and above them the devices.
BACK_ENDS, OWN_COUNTS, FOUR_PARTITIONS = 8, 0x20, 0x30

Case = tuple[Callable[..., Any], *tuple[jax.ShapeDtypeStruct, ...]]


def array(*shape: int, dtype: Any = "float32") -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(shape, dtype)


def convolve(x: jax.Array, w: jax.Array, stride: int = 1, **options: Any) -> jax.Array:
    layouts = ("NHWC", "HWIO", "NHWC")
    return lax.conv_general_dilated(x, w, (stride, stride), "SAME", dimension_numbers=layouts, **options)


def pool(x: jax.Array) -> jax.Array:
    return lax.reduce_window(x, -jnp.inf, lax.max, (1, 3), (1, 2), "SAME")


X, SQUARE, ROWS, INDEX = array(11, 13), array(11, 11), array(7, dtype="int32"), array(dtype="int32")
IMAGE, FILTER = array(5, 12, 12, 16), array(3, 3, 16, 32)
CASES: dict[str, Case] = {
    "map": (lambda x, y: jnp.tanh(x) * y + x, X, X),
    "integers": (lambda i, j: (i // j) << (i & j), ROWS, ROWS),
    "convert": (lambda x: lax.bitcast_convert_type(x.astype("bfloat16"), "int8"), X),
    "precision": (lambda x: lax.reduce_precision(x, 5, 7), X),
    "complex": (lambda x: jnp.abs(jnp.exp(lax.complex(x, x))), X),
    "views": (lambda x: jnp.flip(x.T, 0)[2:9:3].reshape(-1), X),
    "broadcast": (lambda x: x[:, None] * lax.broadcasted_iota("float32", (11, 17, 13), 1), X),
    "pad": (lambda x, y: lax.pad(x, y, [(2, -3, 4), (0, 5, 0)]), X, array()),
    "concatenate": (lambda x: jnp.concatenate([x, -x], 1), X),
    "reduce": (lambda x: (x.sum(0), x.max(1), x.prod()), X),
    "argmax": (lambda x: x.argmax(1), X),
    "softmax": (jax.nn.softmax, X),
    "cumsum": (lambda x: lax.cumsum(x, 1), X),
    "matmul": (lambda x, y: jax.nn.relu(x @ y), X, array(13, 17)),
    "batched": (lambda x, y: jnp.einsum("bik,bjk->bji", x, y), array(5, 64, 48), array(5, 96, 48)),
    "attention": (lambda q, k: jax.nn.softmax(q @ k.T) @ k, array(512, 64), array(1024, 64)),
    "distances": (lambda x, y: ((x[:, None] - y) ** 2).sum(2), array(512, 3), array(256, 3)),
    "convolution": (convolve, IMAGE, FILTER),
    "dilated": (lambda x, w: convolve(x, w, 2, rhs_dilation=(2, 3)), IMAGE, FILTER),
    "grouped": (lambda x, w: convolve(x, w, feature_group_count=16), IMAGE, array(3, 3, 1, 16)),
    "convolution_gradient": (jax.grad(lambda x, w: convolve(x, w).sum(), (0, 1)), IMAGE, FILTER),
    "pool": (pool, X),
    "pool_gradient": (jax.grad(lambda x: pool(x).sum()), X),
    "gather": (lambda x, i: x.at[i].get(mode="clip"), X, ROWS),
    "scatter": (lambda x, i, y: x.at[i].add(y), X, ROWS, array(7, 13)),
    "update": (
        lambda x, i: lax.dynamic_update_slice(x, lax.dynamic_slice(x, (i, i), (3, 5)), (i, 0)),
        X,
        INDEX,
    ),
    "sort": (lambda x, y: lax.sort((x, y)), X, array(11, 13, dtype="int32")),
    "top_k": (lambda x: lax.top_k(x, 5), array(7, 300)),
    "approximate_top_k": (lambda x: lax.approx_max_k(x, 5), array(7, 300)),
    "fft": (jnp.fft.fft2, array(12, 32, dtype="complex64")),
    "real_fft": (lambda x: jnp.fft.irfft(jnp.fft.rfft(x)), array(7, 30)),
    "random": (lambda key: lax.rng_bit_generator(key, (11, 13)), array(4, dtype="uint32")),
    "while": (lambda x: lax.while_loop(lambda y: y.sum() < 9, jnp.cos, x), X),
    "scan": (lambda h, w, x: lax.scan(lambda h, x: (h + x @ w, h), h, x), X, array(17, 13), array(7, 11, 17)),
    "case": (lambda i, x: lax.switch(i, [jnp.sin, jnp.abs, jnp.square], x), INDEX, X),
    "barrier": (lambda x: lax.optimization_barrier(x + x) * x, X),
    "cholesky": (lambda x: lax.linalg.cholesky(x, symmetrize_input=False), SQUARE),
    "solve": (lambda a, x: lax.linalg.triangular_solve(a, x, left_side=True), SQUARE, X),
    "lu": (lax.linalg.lu, SQUARE),
    "callback": (lambda x: jax.pure_callback(abs, X, x), X),
    "qr": (lax.linalg.qr, X),
}


def on_shards(function: Callable[..., Any], mesh: jax.sharding.Mesh, variant: int) -> Any:
    """Constraints, unlike a function's arguments, may cut an axis unevenly."""
    specs = [P("x"), P("y", "x"), P(None, ("x", "y"))]

    def constrain(position: int, x: jax.Array) -> jax.Array:
        spec = specs[(variant + position) % len(specs)] if x.ndim > 1 else P()
        return lax.with_sharding_constraint(x, NamedSharding(mesh, spec))

    return jax.jit(lambda *arguments: function(*(constrain(*pair) for pair in enumerate(arguments))))


def sharded_programs() -> Iterator[tuple[str, Any, list[jax.ShapeDtypeStruct]]]:
    mesh = jax.make_mesh((2, 2), ("x", "y"), (AxisType.Auto,) * 2)
    for variant, (name, (function, *arguments)) in enumerate(CASES.items()):
        yield name, on_shards(function, mesh, variant), arguments
    bodies = {
        "all_reduce": lambda x: lax.psum(x, "x") + lax.axis_index("y"),
        "all_gather": lambda x: lax.all_gather(x, "y", tiled=True),
        "reduce_scatter": lambda x: lax.psum_scatter(x, ("x", "y"), tiled=True),
        "all_to_all": lambda x: lax.all_to_all(x, "x", 0, 1, tiled=True),
        "permute": lambda x: lax.ppermute(x, "y", [(0, 1)]),
    }
    for name, body in bodies.items():
        yield (
            name,
            jax.jit(jax.shard_map(body, mesh=mesh, in_specs=P("x", "y"), out_specs=P("x", "y"))),
            [array(16, 24)],
        )
    given = NamedSharding(mesh, P("y", "x"))
    yield "signature", jax.jit(lambda x: x @ x.T, in_shardings=given, out_shardings=given), [array(16, 24)]


def keep_one_op(module: ir.Module, function: Any, kept: Any) -> None:
    """Makes `function` the entry, which gives the op's results. Its float constants become parameters."""
    block = function.regions[0].blocks[0]
    *ops, terminator = block.operations
    terminator.erase()
    with ir.InsertionPoint(block):
        ir.Operation.create("func.return", operands=list(kept.results))
    for op in reversed(ops):
        if op == kept:
            continue
        if not any(list(result.uses) for result in op.results):
            op.erase()
        elif op.operation.name == "stablehlo.constant" and re.search("[x<]f", str(op.result.type)):
            op.result.replace_all_uses_with(block.add_argument(op.result.type, op.location))
            op.erase()
    signature = ir.FunctionType.get([x.type for x in block.arguments], [x.type for x in kept.results])
    function.attributes["function_type"] = ir.TypeAttr.get(signature)
    function.attributes["sym_name"] = ir.StringAttr.get("main")
    for name in {"arg_attrs", "res_attrs"} & set(function.attributes):
        del function.attributes[name]
    for other in list(module.body.operations):
        if other != function and (
            other.sym_name.value == "main" or f"@{other.sym_name.value}" not in str(function)
        ):
            other.erase()


def single_ops(text: str) -> Iterator[str]:
    """A program for each op of the text, with only what that op needs."""

    def places(module: ir.Module) -> list[tuple[Any, Any]]:
        functions = [op for op in module.body.operations if op.operation.name == "func.func"]
        pairs = [(function, op) for function in functions for op in function.regions[0].blocks[0]]
        return [pair for pair in pairs if pair[1].results and pair[1].operation.name != "stablehlo.constant"]

    with mlir.make_ir_context(), ir.Location.unknown():
        for number in range(len(places(ir.Module.parse(text)))):
            module = ir.Module.parse(text)
            keep_one_op(module, *places(module)[number])
            yield str(module)


def programs() -> Iterator[tuple[str, str, int]]:
    for name, (function, *arguments) in CASES.items():
        yield name, jax.jit(function).lower(*arguments).as_text(debug_info=name == "map"), OWN_COUNTS
    for form in "gspmd", "shardy":
        jax.config.update("jax_use_shardy_partitioner", form == "shardy")
        for name, jitted, arguments in sharded_programs():
            yield f"{form}_{name}", jitted.lower(*arguments).as_text(), FOUR_PARTITIONS
    for path in sorted(ROOT.glob("tests/**/programs/*.mlir")):
        text = re.sub(r".*@check\..*\n", "", path.read_text())
        yield f"file_{path.parents[1].name}_{path.stem}", text, OWN_COUNTS
        with contextlib.suppress(ir.MLIRError):  # Trivet reads some that MLIR refuses
            for number, part in enumerate(single_ops(text)):
                yield f"op_{path.parents[1].name}_{path.stem}_{number}", part, OWN_COUNTS


def bytecode_of(text: str) -> bytes | None:
    """None for the programs that portable artifacts cannot hold, such as those with CHLO."""
    with mlir.make_ir_context():
        try:
            return bytes(stablehlo.serialize_portable_artifact(ir.Module.parse(text), "1.17.0", True))
        except (ir.MLIRError, ValueError):
            return None


def executable_of(program: bytes, devices: int) -> bytes:
    """A serialized executable with no plan and no checksum."""

    def field(number: int, data: bytes) -> bytes:
        size, groups = len(data), max(1, -(-len(data).bit_length() // 7))
        length = [(size >> 7 * i & 0x7F) | (i < groups - 1) << 7 for i in range(groups)]
        return bytes([number << 3 | 2, *length]) + data

    four_partitions = (ROOT / "tests/fuzz/corpus/options/four_partitions").read_bytes()[1:]
    return (
        b"\x89Trivet\n\x01"
        + field(2, program)
        + field(3, four_partitions if devices == FOUR_PARTITIONS else b"")
    )


def dictionary() -> str:
    """The strings in the readers' sources, and the names of the options."""
    patterns = [
        "compiler/ir/ops.def",
        "compiler/read/*.c",
        "compiler/passes/*.c",
        "compiler/spmd/*.c",
        "base/*.def",
        "base/options.c",
    ]
    source = "".join(path.read_text() for pattern in patterns for path in ROOT.glob(pattern))
    words = re.findall(r'"([\w.<>#!:-]{2,40})"', source) + re.findall(r"FIELD\((\w+)\)", source)
    words += [
        "cpu:",
        "opencl:0*",
        "gpu",
        "avx2",
        "llvm",
        "never",
        "GiB",
        "?x",
        "0x7FC00000",
        "9223372036854775807",
    ]
    return "".join(f'"{word}"\n' for word in sorted(set(words)))


def main() -> None:
    folder = Path(sys.argv[1])
    jax.config.update("jax_platforms", "trivet")
    os.environ["TRIVET_DEVICES"] = "cpu:4"
    shutil.copytree(ROOT / "tests/fuzz/corpus", folder, dirs_exist_ok=True)
    (folder / "dictionary").write_text(dictionary())
    for number, (name, text, devices) in enumerate(programs()):
        bytecode = bytecode_of(text)
        (folder / "executable" / name).write_bytes(executable_of(bytecode or text.encode(), devices))
        for target, program in ("text", text.encode()), ("bytecode", bytecode):
            for back_end in range(number % 4, BACK_ENDS, 4) if program else ():
                (folder / target / f"{name}_{back_end}").write_bytes(program + bytes([devices + back_end]))
    for path in ROOT.glob("tests/c/programs/*.mlirbc"):
        (folder / "bytecode" / path.stem).write_bytes(path.read_bytes() + bytes([OWN_COUNTS]))


if __name__ == "__main__":
    main()
