"""jax.ffi, with handlers that are built against jaxlib's headers. XLA:CPU runs the same handlers."""

import ctypes
import gc
import sys
import textwrap
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from conftest import runs_once
from jax import lax
from jax._src.lib import xla_client
from jax.errors import JaxRuntimeError
from numeric_cases import needs_newest_jax

pytestmark = [runs_once, pytest.mark.newest_jax]

X = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
TEXT = jax.ShapeDtypeStruct((300,), np.uint8)
PLAIN = "scale print_attributes print_buffers copy_bytes add_reversed_in_place append_digit square_in_tasks"


@pytest.fixture(scope="module")
def library_path(run, tmp_path_factory):
    path = tmp_path_factory.mktemp("ffi") / "handlers.so"
    source = Path(__file__).with_name("ffi_handlers.cc")
    run("c++", "-std=c++17", "-w", "-shared", "-fPIC", "-I", jax.ffi.include_dir(), source, "-o", path)
    return path


@pytest.fixture(scope="module", autouse=True)
def library(library_path):
    jax.devices()
    library = ctypes.CDLL(library_path)
    for name in PLAIN.split():
        jax.ffi.register_ffi_target(name, jax.ffi.pycapsule(library[name]), platform="cpu")
    for name in ["describe_run", "from_the_future", "of_a_later_minor_version"]:
        jax.ffi.register_ffi_target(name, jax.ffi.pycapsule(library[name]), platform="trivet")
    library.counter_id.restype = library.counter_info.restype = ctypes.c_void_p
    counter = {"type_id": library.counter_id(), "type_info": library.counter_info()}
    stages = {"instantiate": library.make_counter, "execute": library.count}
    jax.ffi.register_ffi_type("counter", jax.tree.map(jax.ffi.pycapsule, counter), platform="trivet")
    jax.ffi.register_ffi_target("count", jax.tree.map(jax.ffi.pycapsule, stages), platform="trivet")
    return library


def scale(x, factor=2.0, target="scale"):
    return jax.ffi.ffi_call(target, x, vmap_method="broadcast_all")(x, factor=np.float32(factor))


def text_of(array):
    return bytes(np.asarray(array)).rstrip(b"\0").decode()


def agreed(function, *arguments):
    """The function's result, which must be the same on XLA:CPU."""
    result = jax.jit(function)(*arguments)
    assert {device.platform for leaf in jax.tree.leaves(result) for device in leaf.devices()} == {"trivet"}
    with jax.default_device(jax.devices("cpu")[0]):
        jax.tree.map(
            partial(np.testing.assert_array_equal, strict=True), result, jax.jit(function)(*arguments)
        )
    return result


def test_a_call_between_kernels_and_under_transformations():
    np.testing.assert_array_equal(agreed(lambda x: scale(x + 1).T - 3, X), (2 * (X + 1)).T - 3)
    np.testing.assert_array_equal(agreed(jax.vmap(scale, 1, 1), X), 2 * X)
    np.testing.assert_array_equal(agreed(lambda x: lax.fori_loop(0, 5, lambda _, x: scale(x), x), X), 32 * X)
    np.testing.assert_array_equal(agreed(lambda x: lax.cond(x.sum() > 0, scale, jnp.sin, x), X), 2 * X)
    np.testing.assert_array_equal(agreed(lambda x: scale(x, 2) + scale(x, 3), X), 5 * X)


def test_every_kind_of_attribute():
    attributes = {
        "text": "hé",
        "flag": True,
        "i8": np.int8(-3),
        "u16": np.uint16(65535),
        "u64": np.uint64(2**63 - 1),
        "int": -(2**40),
        "f32": np.float32(0.25),
        "float": 1e300,
        "range": {"low": np.int32(-1), "high": np.int32(9)},
        "array": np.array([1, 2, 3], np.int32),
        "splat": np.array([7, 7], np.int32),
        "empty": np.zeros(0, np.int32),
    }
    text = text_of(agreed(lambda: jax.ffi.ffi_call("print_attributes", TEXT)(**attributes)))
    assert (
        text
        == " ".join(sorted(attributes)) + f" 1 -3 65535 {2**63 - 1} {-(2**40)} 0.25 1e+300 hé -1:9 1 2 3 7 7"
    )


def test_every_type_of_buffer():
    names = [f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)]
    names += ["bool", "bfloat16", "float16", "float32", "float64", "complex64", "complex128"]
    names += [f"float8_e4m3{kind}" for kind in ("", "fn", "fnuz", "b11fnuz")]
    names += [f"float8_{kind}" for kind in ("e3m4", "e5m2", "e5m2fnuz", "e8m0fnu")]
    arrays = [np.array([[1, 2, 4]]).astype(jnp.dtype(name)) for name in names]
    arrays += [np.float32(3), np.zeros((2, 0), np.float32), np.array([1 + 2j, 3 - 4j], np.complex64)]
    with jax.enable_x64():
        assert text_of(agreed(jax.ffi.ffi_call("print_buffers", TEXT), *arrays)).endswith(
            "11[] 11[2,0,] 15[2,] "
        )
        copies = agreed(jax.ffi.ffi_call("copy_bytes", arrays), *arrays)
    assert [np.asarray(copy).tobytes() for copy in copies] == [array.tobytes() for array in arrays]


@pytest.mark.parametrize("x", [X, (X + 1j * X[::-1]).astype(np.complex64)])
def test_layouts(x):
    stored = agreed(jax.ffi.ffi_call("copy_bytes", x, input_layouts=[(2, 0, 1)]), x)
    np.testing.assert_array_equal(stored.ravel(), x.transpose(2, 0, 1).ravel())
    np.testing.assert_array_equal(
        agreed(jax.ffi.ffi_call("copy_bytes", x, output_layouts=(2, 0, 1)), stored), x
    )
    assert (
        text_of(agreed(jax.ffi.ffi_call("print_buffers", TEXT, input_layouts=[(2, 0, 1)]), x))[2:]
        == "[2,3,4,] "
    )


def test_an_alias_works_in_place_and_harms_no_other_use():
    x = X.ravel()
    add = jax.ffi.ffi_call("add_reversed_in_place", x, input_output_aliases={1: 0})
    np.testing.assert_array_equal(jax.jit(lambda x: (lambda y: add(y, y))(x + 1))(x), 25)
    np.testing.assert_array_equal(agreed(lambda x, y: add(x, y) - y, x, 2 * x), x[::-1])
    np.testing.assert_array_equal(agreed(lambda x: add(x, jnp.ones_like(x)), x), x[::-1] + 1)
    in_loop = agreed(lambda x: lax.fori_loop(0, 3, lambda _, total: add(x, total), x), x)
    np.testing.assert_array_equal(in_loop, x + 3 * x[::-1])
    donating = jax.jit(add, donate_argnums=1).lower(x, x).compile()
    assert donating.memory_analysis().temp_size_in_bytes == 0
    np.testing.assert_array_equal(donating(x, jnp.array(x)), 23)


def test_effects_keep_their_order_and_unused_pure_calls_go(library):
    @jax.jit
    def program(x):
        jax.ffi.ffi_call("append_digit", (), has_side_effect=True)(x, digit=1)
        jax.ffi.ffi_call("append_digit", x)(x, digit=9)
        token = lax.create_token()
        for digit in (2, 3):
            token = jax.ffi.ffi_call("append_digit", jax.typeof(token))(token, digit=digit)
        lax.fori_loop(
            0, 2, lambda *_: (jax.ffi.ffi_call("append_digit", (), has_side_effect=True)(digit=4), 0)[1], 0
        )
        return jax.ffi.ffi_call("print_buffers", TEXT)(token, x)

    assert text_of(program(X)) == "17[] 11[2,3,4,] "
    assert ctypes.c_int64.in_dll(library, "digits").value == 12344


def test_each_call_site_has_a_state_that_ends_with_its_executable(library):
    count = jax.ffi.ffi_call("count", np.int32(0), has_side_effect=True)
    live = ctypes.c_int.in_dll(library, "live_counters")
    program = jax.jit(lambda: (count(start=np.int32(10)), count(start=np.int32(20))))
    assert [tuple(map(int, program())) for _ in range(2)] == [(10, 20), (11, 21)]
    assert live.value == 2
    with pytest.raises(JaxRuntimeError, match=r'INVALID_ARGUMENT.*"count": no start below zero'):
        jax.jit(lambda: (count(start=np.int32(1)), count(start=np.int32(-1)))).lower().compile()
    assert live.value == 2
    jax.effects_barrier()
    del program
    jax.clear_caches()
    gc.collect()
    assert live.value == 0


def test_tasks_and_futures():
    x = np.arange(500, dtype=np.float32)
    square = jax.ffi.ffi_call("square_in_tasks", x)
    np.testing.assert_array_equal(agreed(lambda x: square(x) + 1, x), x * x + 1)
    with pytest.raises(JaxRuntimeError, match=r"INVALID_ARGUMENT.*a late failure"):
        square(x - 1).block_until_ready()


def test_a_handler_learns_about_its_run():
    describe = jax.ffi.ffi_call("describe_run", np.zeros(4, np.int32), has_side_effect=True)
    program = jax.jit(lambda: jnp.stack([describe(), describe()]))
    first, second = np.asarray(program()), np.asarray(program())
    assert first[0, 0] == first[1, 0] != second[0, 0]
    assert first[0, 1] == 0 and first[0, 2] >= 1 and first[0, 3]


@needs_newest_jax
def test_a_handler_learns_its_logical_device(library):
    jax.ffi.register_ffi_target(
        "describe_place", jax.ffi.pycapsule(library.describe_place), platform="trivet"
    )
    devices = xla_client.make_c_api_client("trivet", {"devices": "cpu:3"}).devices()
    describe = jax.ffi.ffi_call("describe_place", np.zeros(4, np.int32))
    mesh = jax.sharding.Mesh(np.array(devices[::-1]), "i")
    mapped = jax.shard_map(lambda x: x + describe(), mesh=mesh, in_specs=jax.P("i"), out_specs=jax.P("i"))
    assert jax.jit(mapped)(np.zeros(12, np.int32)).reshape(3, 4).tolist() == [[0, i, 1, 3] for i in range(3)]


def test_a_handler_of_a_later_minor_version_runs():
    np.testing.assert_array_equal(scale(X, target="of_a_later_minor_version"), 2 * X)


@pytest.mark.parametrize(
    ("program", "message"),
    [
        (lambda: scale(X, -1), 'OUT_OF_RANGE.*"scale": 100% negative'),
        (lambda: scale(X.astype(np.int32)), "(?s)INVALID_ARGUMENT.*Wrong buffer dtype"),
        (lambda: scale(X, target="absent"), r"NOT_FOUND.*test_ffi.py:\d+.*absent.*register_ffi_target"),
        (lambda: scale(X, target="from_the_future"), r"FAILED_PRECONDITION.*version 7\."),
        (lambda: scale(jnp.ones(2, jnp.int4)), "UNIMPLEMENTED.*8 bits or more"),
        (lambda: jax.ffi.ffi_call("scale", X)(X, half=np.float16(1)), "Unsupported attribute type.*half"),
        (lambda: jax.ffi.ffi_call("scale", X, custom_call_api_version=2)(X), "typed FFI"),
        (lambda: scale(X, target="xla_ffi_python_cpu_callback"), "NOT_FOUND"),
    ],
)
def test_errors_name_their_cause_and_leave_the_client_usable(program, message):
    with pytest.raises(JaxRuntimeError, match=message):
        program().block_until_ready()
    np.testing.assert_array_equal(scale(X), 2 * X)


def test_bad_registrations_are_refused(library):
    handler = jax.ffi.pycapsule(library.scale)
    with pytest.raises(ValueError, match="typed FFI"):
        jax.ffi.register_ffi_target("old", handler, platform="trivet", api_version=0)
    with pytest.raises(ValueError, match="stage execute"):
        jax.ffi.register_ffi_target("half", {"prepare": handler}, platform="trivet")
    with pytest.raises(TypeError, match="PyCapsule"):
        jax.ffi.register_ffi_target("raw", library.scale, platform="trivet")
    with pytest.raises(ValueError, match='"counter" has the id'):
        jax.ffi.register_ffi_type(
            "twin", {"type_id": jax.ffi.pycapsule(library.counter_id())}, platform="trivet"
        )


@pytest.mark.parametrize("replaced", ["none", "cpu"])
def test_registration_before_any_backend_and_calls_on_other_devices(run, library_path, replaced):
    script = f"""
        import ctypes, jax, numpy as np, pytest
        library = ctypes.CDLL("{library_path}")
        library.counter_id.restype = library.counter_info.restype = ctypes.c_void_p
        capsules = lambda **pointers: jax.tree.map(jax.ffi.pycapsule, pointers)
        counter = capsules(type_id=library.counter_id(), type_info=library.counter_info())
        stages = capsules(instantiate=library.make_counter, execute=library.count)
        jax.ffi.register_ffi_type("counter", counter)
        jax.ffi.register_ffi_target("count", stages)
        jax.ffi.register_ffi_target("run", capsules(execute=library.describe_run), platform="trivet")
        jax.ffi.register_ffi_target("run", capsules(execute=library.scale))
        assert jax.ffi.ffi_call("count", np.int32(0))(start=np.int32(5)) == 5
        describe = jax.ffi.ffi_call("run", np.zeros(4, np.int32))
        assert describe(jax.device_put(1, jax.devices()[1]))[1] == 1
        mesh = jax.sharding.Mesh(jax.devices()[:2], "x")
        both = jax.shard_map(describe, mesh=mesh, in_specs=jax.P("x"), out_specs=jax.P("x"), check_vma=False)
        first, second = np.asarray(jax.jit(both)(np.zeros(2))).reshape(2, 4)
        assert (first[0], first[1], second[1]) == (second[0], 0, 1)
        with pytest.raises(jax.errors.JaxRuntimeError, match="UNIMPLEMENTED.*OpenCL.*cpu device"):
            describe(jax.device_put(1, jax.devices()[2]))
    """
    settings = {
        "JAX_PLATFORMS": "trivet",
        "TRIVET_DEVICES": "cpu:2,opencl",
        "TRIVET_REPLACE_BACKEND": replaced,
    }
    run(sys.executable, "-c", textwrap.dedent(script), **settings)
