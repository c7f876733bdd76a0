"""The `trivet` command, as a user runs it. NumPy is the reference for values and for .npy files."""

import sys
from importlib.metadata import version

import jax
import ml_dtypes
import numpy as np
import pytest

DENSE_INPUTS = ["2x3xf32=1,2,3,4,5,6", "3x2xf32=0.5", "2xf32=1,-4"]
NUMPY_TYPES = {
    "i1": np.bool_,
    **{f"i{bits}": np.dtype(f"int{bits}") for bits in (8, 16, 32, 64)},
    **{f"ui{bits}": np.dtype(f"uint{bits}") for bits in (8, 16, 32, 64)},
    **{f"f{bits}": np.dtype(f"float{bits}") for bits in (16, 32, 64)},
    "complex<f32>": np.complex64,
    "complex<f64>": np.complex128,
}


@pytest.fixture
def dense_layer(root):
    return root / "samples/dense_layer.mlir"


@pytest.fixture
def identity(trivet):
    """Runs the program that returns its arguments, which have the given types."""

    def run_identity(types, *arguments, **options):
        names = [f"%x{index}" for index in range(len(types))]
        tensors = [f"tensor<{name}>" for name in types]
        parameters = ", ".join(f"{name}: {tensor}" for name, tensor in zip(names, tensors, strict=True))
        program = f"""func.func @main({parameters}) -> ({", ".join(tensors)}) {{
            return {", ".join(names)} : {", ".join(tensors)}
        }}"""
        return trivet("run", "-", *arguments, stdin=program, **options)

    return run_identity


def test_help_names_every_command(trivet):
    overview = trivet("--help").stdout
    for command in ("devices", "run", "explain", "bench", "tune", "doctor"):
        assert f"\n  {command} " in overview
        assert trivet(command, "--help").stdout.startswith(f"Usage: trivet {command}")


def test_package_starts_the_command(run):
    assert run(sys.executable, "-m", "trivet", "--version").stdout == f"trivet {version('trivet')}\n"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "a command is needed"),
        (["walk"], "no command `walk`"),
        (["run"], "needs a program"),
        (["devices", "extra"], "`extra` is one argument too many"),
        (["devices", "--colour"], "no option --colour"),
        (["bench", "--size", "0"], "--size takes a number from 1"),
        (["bench", "a.mlir", "--size", "8"], "without a program"),
        (["devices", "-x"], "no option -x"),
        (["devices", "--devices"], "--devices needs a value"),
        (["devices", "--option", "threads"], "NAME=VALUE"),
        (["explain", "a.mlir", "-o", "a.npy"], "no option --output"),
        (["run", "a.mlir", "--code"], "no options --code"),
    ],
)
def test_misuse(trivet, arguments, message):
    assert message in trivet(*arguments, status=2).stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["devices", "--devices", "abacus"], "abacus"),
        (["devices", "--option", "colour=red"], "colour"),
        (["devices", "--library", "absent.so"], "--library"),
        (["run", "absent.mlir"], "cannot read absent.mlir: No such file"),
        (["explain", "."], "cannot read .: Is a directory"),
        (["run", "/dev/null"], "/dev/null: "),
    ],
)
def test_failures(trivet, arguments, message):
    assert message in trivet(*arguments, status=1).stderr


def test_devices_are_those_that_jax_sees(trivet):
    headings = [line for line in trivet("devices").stdout.splitlines() if not line.startswith(" ")]
    assert headings == [f"{device.id}: {device.device_kind}" for device in jax.devices()]


def test_devices_flag_wins_over_the_environment(trivet):
    listing = trivet("devices", "--devices", "CPU: 2 , Cpu", TRIVET_DEVICES="cpu").stdout
    assert [line[:2] for line in listing.splitlines() if not line.startswith(" ")] == ["0:", "1:", "2:"]


def test_inputs_in_capitals(identity, tmp_path):
    with (tmp_path / "X.NPY").open("wb") as file:
        np.save(file, np.float32([1, 2]))
    printed = identity(["2xf32", "2xi1"], tmp_path / "X.NPY", "2XI1=True,FALSE").stdout
    assert printed == "2xf32=[1, 2]\n2xi1=[true, false]\n"


def test_run_text(trivet, dense_layer):
    assert trivet("run", dense_layer, *DENSE_INPUTS).stdout == "2x2xf32=[[4, 0],\n         [8.5, 3.5]]\n"


def test_run_bytecode(trivet, tmp_path):
    exported = jax.export.export(jax.jit(lambda x: x * x + 1))(np.zeros(3, np.float32))
    (tmp_path / "square.mlirbc").write_bytes(exported.mlir_module_serialized)
    assert trivet("run", tmp_path / "square.mlirbc", "3xf32=1,2,3").stdout == "3xf32=[2, 5, 10]\n"


def test_explain_adds_detail_on_request(trivet, dense_layer):
    summary = trivet("explain", dense_layer).stdout
    assert "kernel" in summary
    assert len(trivet("explain", dense_layer, "--code").stdout) > len(summary)
    assert "dot_general" in trivet("explain", dense_layer, "--stages").stdout


def test_literals_print_as_they_are_read(identity):
    literals = [
        "f32=0.1",
        "5xf32=[nan, inf, -inf, -0, 16777216]",
        "2xf64=[0.30000000000000004, 1e-300]",
        "2xbf16=[1.5, -256]",
        "2xi1=[true, false]",
        "2xi4=[-8, 7]",
        "2xi64=[-9223372036854775808, 9223372036854775807]",
        "ui64=18446744073709551615",
        "2xcomplex<f32>=[1+2j, -0.5-1e+10j]",
        "0x3xf32=[]",
    ]
    types = [literal.split("=")[0] for literal in literals]
    assert identity(types, *literals).stdout.splitlines() == literals


def test_large_result_is_cut_short(identity, tmp_path):
    np.save(tmp_path / "x.npy", np.arange(2000, dtype=np.int32))
    assert identity(["2000xi32"], tmp_path / "x.npy").stdout == "2000xi32=[0, 1, 2, ..., 1997, 1998, 1999]\n"


@pytest.mark.parametrize(
    ("literal", "message"),
    [
        ("1,2", "TYPE=VALUES"),
        ("2xfloat=1,2", "`float` is not an element type"),
        ("2f32=1,2", "followed by `x`"),
        ("2xf32=1,2,3", "there are 3 values; give 2"),
        ("2xf32=", "there are 0 values"),
        ("2xf32=1,two", "`two` is not a value of type f32"),
        ("i8=128", "`128` is not a value of type i8"),
        ("ui64=-1", "`-1` is not a value of type ui64"),
        ("i32=1.5", "`1.5` is not a value"),
        ("complex<f32>=1+2", "`1+2` is not a value"),
        ("99999999999x99999999999xf32=0", "too large"),
        ("1x" * 65 + "f32=0", "at most 64 dimensions"),
        ("absent.npy", "No such file"),
        ("3xf32=0", "it is f32[3], but the program takes f32[2]"),
    ],
)
def test_bad_input(identity, literal, message):
    assert message in identity(["2xf32"], literal, status=1).stderr


@pytest.mark.parametrize("stored_as", ["plain", "big-endian", "column-major"])
def test_npy_round_trip(identity, tmp_path, stored_as):
    random = np.random.default_rng(0)
    arrays, arguments = [], []
    for index, dtype in enumerate(NUMPY_TYPES.values()):
        real, imaginary = random.uniform(0, 100, (2, 2, 3, 4)) * random.integers(0, 2, (2, 3, 4))
        array = (real + 1j * imaginary if np.issubdtype(dtype, np.complexfloating) else real).astype(dtype)
        stored = array.astype(
            array.dtype.newbyteorder(">" if stored_as == "big-endian" else "<"),
            order="F" if stored_as == "column-major" else "C",
        )
        np.save(tmp_path / f"in{index}.npy", stored)
        arrays.append(array)
        arguments += [tmp_path / f"in{index}.npy", "-o", tmp_path / f"out{index}.npy"]
    assert identity([f"2x3x4x{name}" for name in NUMPY_TYPES], *arguments).stdout == ""
    for index, array in enumerate(arrays):
        np.testing.assert_array_equal(np.load(tmp_path / f"out{index}.npy"), array, strict=True)


@pytest.mark.parametrize("format_version", [(1, 0), (2, 0), (3, 0)])
def test_npy_versions(identity, tmp_path, format_version):
    with (tmp_path / "x.npy").open("wb") as file:
        np.lib.format.write_array(file, np.array(7, np.int32), format_version)
    assert identity(["i32"], tmp_path / "x.npy").stdout == "i32=7\n"


def test_types_that_numpy_lacks_are_saved_wider_and_the_rest_printed(identity, tmp_path):
    outputs = ["-o", tmp_path / "a.npy", "-o", tmp_path / "b.npy"]
    process = identity(["bf16", "2xi4", "i32"], "bf16=0.1", "2xi4=-8,7", "i32=3", *outputs)
    assert process.stdout == "i32=3\n"
    np.testing.assert_array_equal(
        np.load(tmp_path / "a.npy"), np.float32(ml_dtypes.bfloat16(0.1)), strict=True
    )
    np.testing.assert_array_equal(np.load(tmp_path / "b.npy"), np.array([-8, 7], np.int8), strict=True)


def test_bad_npy(identity, tmp_path):
    path = tmp_path / "x.npy"
    np.save(path, np.zeros(2, np.float32))
    whole = path.read_bytes()
    for contents, message in [
        (b"", "not a .npy file"),
        (whole[:40], "header is cut short"),
        (whole[:-1], "data is cut short"),
        (whole.replace(b"<f4", b"<U1"), "dtype"),
        (whole.replace(b"(2,)", b"(-2)"), "shape cannot be read"),
    ]:
        path.write_bytes(contents)
        assert message in identity(["2xf32"], path, status=1).stderr


def test_bad_outputs(identity, tmp_path):
    too_many = ["-o", tmp_path / "a.npy", "-o", tmp_path / "b.npy"]
    assert "more --output files (2)" in identity(["f32"], "f32=1", *too_many, status=1).stderr
    assert "cannot write" in identity(["f32"], "f32=1", "-o", tmp_path / "absent/a.npy", status=1).stderr
