"""Dumps of graphs read back as the same graphs, and `trivet opt` says what is wrong with its input."""

import re
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from conftest import runs_once

pytestmark = runs_once

PROGRAMS = sorted((Path(__file__).parents[2] / "programs").glob("*.mlir"))
TABLE = np.random.default_rng(0).normal(size=(24, 24)).astype(np.float32)
FUNCTIONS = {
    "gradient": jax.grad(lambda x: jax.nn.softmax(jnp.tanh(x @ TABLE)).var()),
    "loop": lambda x: jax.lax.scan(lambda h, row: (jnp.sin(h @ TABLE + row), h.argmax()), x[0], x),
    "indexing": lambda x: jnp.cumsum(x.at[jnp.argsort(x[0])].add(1), 0)[::-2] + jax.lax.top_k(x, 1)[0][0],
    "algebra": lambda x: (
        jnp.fft.rfft(x),
        jnp.linalg.solve(x[:3, :3], x[0, :3]),
        jnp.linalg.eigh(x),
        jnp.linalg.eigvals(x),
    ),
}
SHARDED = """module attributes {mhlo.num_partitions = 4 : i32} {
  sdy.mesh @mesh = <["x"=2, "y"=2]>
  func.func @main(%a: tensor<8x8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"x"}, {"y"}]>})
      -> tensor<8x8xf32> {
    %b = stablehlo.dot_general %a, %a, contracting_dims = [1] x [0]
        : (tensor<8x8xf32>, tensor<8x8xf32>) -> tensor<8x8xf32>
    return %b : tensor<8x8xf32>
  }
}"""


def graph_stages(trivet, program):
    """Gives each pass on graphs with the dump that it leaves, when it starts from the dump before."""
    dump = trivet("opt", "-", stdin=program).stdout
    yield "", dump
    for line in trivet("opt", "--list").stdout.splitlines():
        name = line.split()[0]
        if name == "materialize":
            return
        dump = trivet("opt", "--passes", name, "-", stdin=dump).stdout
        yield name, dump


def check_every_stage(trivet, program):
    names, dumps = zip(*graph_stages(trivet, program), strict=True)
    for dump in set(dumps):
        assert trivet("opt", "-", stdin=dump).stdout == dump
    # A fact that the printer left out would change what later passes do.
    assert trivet("opt", "--passes", ",".join(names[1:]), "-", stdin=program).stdout == dumps[-1]


@pytest.mark.parametrize("path", PROGRAMS, ids=lambda path: path.stem)
def test_stages_of_programs_read_back(trivet, run, build, tmp_path, path):
    # The sample turns the program's checks into results, and the dump has what it then compiled.
    library = build / "python/trivet/libtrivet.so"
    run(build / "samples/conformance", path, PJRT_LIBRARY_PATH=library, TRIVET_DUMP_DIR=tmp_path)
    (program,) = tmp_path.glob("*-input.mlir")
    check_every_stage(trivet, program.read_text())


@pytest.mark.parametrize("name", FUNCTIONS)
def test_stages_of_jax_programs_read_back(trivet, name):
    check_every_stage(trivet, jax.jit(FUNCTIONS[name]).lower(TABLE).as_text())


def test_stages_of_a_sharded_program_read_back(trivet):
    check_every_stage(trivet, SHARDED)


def test_all_passes_in_order_make_the_plan_that_explain_shows(trivet):
    program = jax.jit(FUNCTIONS["loop"]).lower(TABLE).as_text()
    names = ",".join(line.split()[0] for line in trivet("opt", "--list").stdout.splitlines())
    plan = trivet("opt", "--passes", names, "-", stdin=program).stdout
    assert plan == trivet("explain", "-", stdin=program).stdout.split("== plan\n")[1]


def test_awkward_values_print_exactly(trivet):
    program = f"""module @"two words" attributes {{"a b" = [1 : i8, true], c = [],
        d = 18446744073709551615 : ui64, e = -9223372036854775808,
        f = 2.0, g = 0x7FF0000000000000 : f64, h = "\\00{"x" * 300}"}} {{
      func.func @main() -> tensor<5xf32> {{
        %c = stablehlo.constant dense<[0xFFC00123, -0.0, 0xFF800000, 0x00000001, 0.1]> : tensor<5xf32>
        return %c : tensor<5xf32>
      }}
    }}"""
    dump = trivet("opt", "-", stdin=program).stdout
    assert dump.startswith(
        'module @"two words" {"a b" = list[1 : i8, true], c = list[], d = 18446744073709551615 : ui64, '
        f'e = -9223372036854775808, f = 2.0, g = 0x7FF0000000000000 : f64, h = "\\00{"x" * 300}"}}\n'
    )
    assert "dense<0xFFC00123, -0, -inf, 1.40129846e-45, 0.100000001>" in dump
    assert trivet("opt", "-", stdin=dump).stdout == dump


def test_dump_files_are_whole_and_explanations_abbreviate(trivet, tmp_path):
    program = jax.jit(lambda x: x + TABLE).lower(TABLE).as_text()
    trivet("run", "-", "24x24xf32=0", stdin=program, TRIVET_DUMP_DIR=tmp_path)
    (core,) = tmp_path.glob("*-core.txt")
    assert TABLE.tobytes().hex().upper() in trivet("opt", core).stdout
    stages = dict(
        re.findall(
            r"== (\w+)\n([^\0]*?)(?=\n== |\Z)", trivet("explain", "--stages", "-", stdin=program).stdout
        )
    )
    assert "abbreviated" in trivet("opt", "-", stdin=stages["core"], status=1).stderr
    assert {"materialized", "fusions", "steps", "plan"} <= stages.keys()
    listed = re.findall(r"stage (\w+)", trivet("opt", "--list").stdout)
    assert re.findall(r"^(\w+): [\d.]+ ms", stages["times"], re.MULTILINE) == listed


def in_main(line):
    return f"function @main(%x: tensor<4xf32>) {{\n  {line}\n  return %y\n}}\n"


def test_a_byte_order_mark_and_crlf_change_nothing(trivet):
    dump = "function @main(%x: tensor<f32>) {\n  return %x\n}\n"
    saved = "\ufeff" + dump.replace("\n", "\r\n")
    assert trivet("opt", "-", stdin=saved).stdout == trivet("opt", "-", stdin=dump).stdout


def test_a_program_cannot_set_an_internal_attribute(trivet):
    program = """func.func @main(%x: tensor<6xf32>) -> tensor<2x3xf32> {
      %s = stablehlo.constant dense<[2, 3]> : tensor<2xi32>
      %y = "stablehlo.dynamic_reshape"(%x, %s) {result_layout = "{0,1}"}
          : (tensor<6xf32>, tensor<2xi32>) -> tensor<2x3xf32>
      return %y : tensor<2x3xf32>
    }"""
    dump = trivet("opt", "--passes=inline,make-shapes-static", "-", stdin=program).stdout
    assert "stablehlo.reshape" in dump and "result_layout" not in dump


def test_only_opt_reads_dumps(trivet):
    dump = in_main("%y: tensor<4xf32> = trivet.copy %x")
    assert "trivet.copy" in trivet("opt", "-", stdin=dump).stdout
    assert "expected a StableHLO program" in trivet("explain", "-", stdin=dump, status=1).stderr


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("%y: tensor<4xf32> = stablehlo.abs %z", "2:37: %z is not defined"),
        ("%x: tensor<4xf32> = stablehlo.abs %x", "2:3: %x is defined twice"),
        ("%y: tensor<4xf32> = stablehlo.nothing %x", "2:23: stablehlo.nothing is not an op"),
        ("%y tensor<4xf32> = stablehlo.abs %x", "2:6: expected `:`"),
        ("%y: tensor<5xf32> = stablehlo.abs %x", "2:3: stablehlo.abs: result 0 must be tensor<4xf32>"),
        ("%y: tensor<4xf32> = stablehlo.constant {value = dense<1, 2>}", "2:51: a constant of type"),
        ("%y: tensor<4xf32> = trivet.view %x {offset = 1, strides = [1]}", "2:3: trivet.view"),
        ("%y: tensor<4xf32> = trivet.collective %x {parameters = [0, 1]}", "2:3: trivet.collective"),
        ("%y: tensor<4xf32> = trivet.read_part {is_offload = 0, offset = 0}", "2:3: trivet.read_part"),
    ],
)
def test_a_bad_dump_is_refused_with_its_position(trivet, line, message):
    assert message in trivet("opt", "-", stdin=in_main(line), status=1).stderr


@pytest.mark.parametrize(
    ("passes", "message"),
    [
        ("simplfy", "did you mean `simplify`?"),
        ("settled", "did you mean `contract-fma`?"),
        ("simplify,xyzzy", "there is no pass `xyzzy`; `trivet opt --list`"),
        ("fuse,simplify", "simplify cannot follow fuse"),
        ("fuse,fuse", "fuse cannot follow fuse"),
    ],
)
def test_a_bad_list_of_passes_is_refused(trivet, passes, message):
    dump = in_main("%y: tensor<4xf32> = stablehlo.abs %x")
    assert message in trivet("opt", "--passes", passes, "-", stdin=dump, status=1).stderr
