"""The self-checking programs in tests/programs, the sample that runs them, and the op table's coverage."""

import re
import sys

import pytest

import trivet

TOKEN = "!stablehlo.token"
REFUSED = {
    "stablehlo.infeed": f'%y, %next = "stablehlo.infeed"(%token) : ({TOKEN}) -> (tensor<f32>, {TOKEN})',
    "stablehlo.outfeed": f'%next = "stablehlo.outfeed"(%x, %token) : (tensor<f32>, {TOKEN}) -> {TOKEN}',
}


@pytest.fixture(scope="module")
def conformance(run, build):
    def run_sample(*files, **options):
        sample = build / "samples/conformance"
        return run(sample, *files, PJRT_LIBRARY_PATH=trivet.library_path(), **options).stdout

    return run_sample


def ops_in(dumps):
    """The ops that some stage of some compilation held."""
    pattern = re.compile(r"^ +(?:%[^=]*= )?(\w+\.\w+)", re.MULTILINE)
    return {op for stage in dumps.glob("*.txt") for op in pattern.findall(stage.read_text())}


@pytest.fixture(scope="module")
def ops_run_by_programs(conformance, root, tmp_path_factory):
    dumps = tmp_path_factory.mktemp("dumps")
    programs = sorted((root / "tests/programs").glob("*.mlir"))
    table = conformance(*programs, TRIVET_DUMP_DIR=dumps)
    assert re.search(rf"^passed +{len(programs)}$", table, re.MULTILINE)
    return ops_in(dumps)


@pytest.fixture(scope="module")
def ops_run_outside_kernels(run, tmp_path_factory):
    """Callbacks, LAPACK, collectives and offloading."""
    dumps = tmp_path_factory.mktemp("dumps")
    script = """
import jax, jax.numpy as jnp
from jax import lax
from jax.ad_checkpoint import checkpoint_name
assert jax.jit(lambda x: jax.pure_callback(lambda x: x * 3, x, x))(2.0) == 6
assert jnp.allclose(jnp.linalg.svd(2 * jnp.eye(70), compute_uv=False), 2)
assert 0 <= lax.rng_uniform(0.0, 1.0, ()) < 1
assert jax.pmap(lambda x: lax.psum(x + lax.axis_index("i"), "i"), "i")(jnp.ones(2)).tolist() == [3, 3]
policy = jax.checkpoint_policies.save_and_offload_only_these_names(
    names_which_can_be_saved=[], names_which_can_be_offloaded=["x"],
    offload_src="device", offload_dst="pinned_host"
)
layer = jax.checkpoint(lambda x, _: (checkpoint_name(x, "x") ** 2, None), policy=policy)
assert (jax.jit(jax.grad(lambda x: lax.scan(layer, x, length=3)[0].sum()))(jnp.ones(5000)) == 8).all()
"""
    run(sys.executable, "-c", script, TRIVET_DUMP_DIR=dumps, TRIVET_DEVICES="cpu:2")
    return ops_in(dumps)


@pytest.fixture(scope="module")
def ops_run_for_speed(run, tmp_path_factory):
    """The compiler makes these only for some sizes and devices. Other files check their answers."""
    dumps = tmp_path_factory.mktemp("dumps")
    script = """
import jax, jax.numpy as jnp
def convolve(x, w):
    return (jax.lax.conv(x, w, (1, 1), "SAME") ** 2).sum()
jax.jit(jax.grad(convolve, (0, 1)))(jnp.ones((8, 64, 16, 16)), jnp.ones((64, 64, 3, 3)))
jax.jit(lambda x: jax.nn.softmax(x @ x.T) @ x)(jnp.ones((16, 4)))
def depthwise(x, w):
    axes = "NHWC", "HWIO", "NHWC"
    return (jax.lax.conv_general_dilated(x, w, (1, 1), "SAME", None, None, axes, 32) ** 2).sum()
jax.jit(jax.grad(depthwise, 1))(jnp.ones((2, 16, 16, 32)), jnp.ones((3, 3, 1, 32)))
def experts(x, w):
    return (jax.lax.ragged_dot(x, w, (x[:8, 0] * 8).astype(jnp.int32)) ** 2).sum()
jax.jit(jax.grad(experts, 1))(jnp.ones((64, 64)), jnp.ones((8, 64, 64)))
jax.image.resize(jnp.ones((128, 128)), (256, 256), "linear")
jnp.ones(8, jnp.int4).astype(jnp.float32)
jax.lax.cond(True, lambda a: a.at[0].set(1), lambda a: a, jnp.ones(99))
jax.jit(lambda a: [jnp.linalg.solve(a[:n, :n], (a @ a)[:n]) for n in (3, 6)])(jnp.eye(40))
"""
    run(sys.executable, "-c", script, TRIVET_DUMP_DIR=dumps, TRIVET_DEVICES="cpu", TRIVET_WINOGRAD="yes")
    script = "import jax; jax.scipy.linalg.solve_triangular(*2 * [jax.numpy.eye(40)]).block_until_ready()"
    run(
        sys.executable,
        "-c",
        script,
        TRIVET_DUMP_DIR=dumps,
        TRIVET_DEVICES="opencl",
        TRIVET_OPENCL_SCHEDULE="gpu",
    )
    return ops_in(dumps)


def test_every_op_is_run_or_refused(root, ops_run_by_programs, ops_run_outside_kernels, ops_run_for_speed):
    table = (root / "compiler/ir/ops.def").read_text()
    rows = set(re.findall(r'^TV_OP\(\w+, "([\w.]+)"', table, re.MULTILINE))
    assert len(rows) == table.count("\nTV_OP(")
    rows.remove("trivet.manual_border")  # it lives only within the partitioner, so no stage shows it
    rows.remove("trivet.ffi_call")  # it needs a handler, which test_ffi.py builds
    assert rows - ops_run_by_programs - ops_run_outside_kernels - ops_run_for_speed == set(REFUSED)


@pytest.mark.parametrize("op", REFUSED)
def test_refused_op_is_named(run, build, op):
    text = f"func.func @main(%x: tensor<f32>, %token: {TOKEN}) {{\n{REFUSED[op]}\nreturn\n}}"
    assert f":2:1: {op}: " in run(build / "bin/trivet", "explain", "-", stdin=text, status=1).stderr


def checking(kind, element, actual, expected):
    pair = f"tensor<2x{element}>"
    return f"""func.func @main() {{
      %actual = stablehlo.constant dense<{actual}> : {pair}
      %expected = stablehlo.constant dense<{expected}> : {pair}
      stablehlo.custom_call @check.expect_{kind}(%actual, %expected) : ({pair}, {pair}) -> ()
      return
    }}"""


def test_plugin_knows_no_checks(run, build):
    process = run(build / "bin/trivet", "explain", "-", stdin=checking("eq", "i32", 1, 1), status=1)
    assert 'no custom call target "check.expect_eq"' in process.stderr


def test_sample_tells_outcomes_apart(conformance, tmp_path):
    cases = [
        ("passed", checking("close", "f32", 1.0000005, 1.0)),
        ("wrong", checking("close", "f32", 1.000005, 1.0)),
        ("passed", checking("almost_eq", "f32", 1.00005, 1.0)),
        ("wrong", checking("eq", "f32", 1.0000005, 1.0)),
        ("wrong", checking("close", "i32", [1, 1000000001], [1, 1000000000])),
        ("passed", checking("eq", "f16", "[0x7E00, -0.0]", "[0xFE01, 0.0]")),
        ("wrong", checking("close", "bf16", "0x7FC0", 1.0)),
        ("wrong", checking("close", "f64", 1.5, "0x7FF0000000000000")),
        ("wrong", checking("close", "complex<f32>", "(1.0, 1.0)", "(1.0, -1.0)")),
        ("passed", "\ufeff" + checking("eq", "i1", "true", "true").replace("\n", "\r\n")),
        ("refused", checking("eq", "f31", 1.0, 1.0)),
        ("unreadable", checking("ne", "f32", 1.0, 2.0)),
        ("unreadable", "func.func @main() {\nreturn\n}"),
        ("unreadable", ""),
    ]
    files = [tmp_path / f"{index}.mlir" for index in range(len(cases))]
    for file, (_, text) in zip(files, cases, strict=True):
        file.write_text(text)
    rows = conformance(*files, status=1).splitlines()
    assert [row.split()[0] for row in rows[: len(cases)]] == [outcome for outcome, _ in cases]
    assert rows[4].endswith("line 4: element 1 is 0x3b9aca01, not 0x3b9aca00")
