"""What JAX sees of the runtime: transfers, donation, deletion, devices, options and errors."""

import sys
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
from conftest import runs_once
from jax.errors import JaxRuntimeError

BLOCK = np.arange(5 * 70 * 33, dtype=np.float32).reshape(5, 70, 33)
VIEWS = {
    "dense": BLOCK,
    "transposed": BLOCK.transpose(2, 0, 1),
    "reversed": BLOCK[::-1, :, ::-1],
    "stepped": BLOCK[1::2, 3:50:7, 2:],
    "broadcast": np.broadcast_to(BLOCK[0, :, :1], (3, 70, 4)),
    "unaligned": np.frombuffer(b"\0" + BLOCK.tobytes(), np.float32, offset=1),
    "scalar": np.float32(3),
    "empty": BLOCK[:, :0],
}
NARROW_TYPES = ["int2", "uint2", "int4", "uint4", "float4_e2m1fn", "float8_e3m4", "float8_e4m3"]
NARROW_TYPES += ["float8_e4m3fn", "float8_e4m3fnuz", "float8_e4m3b11fnuz", "float8_e5m2", "float8_e5m2fnuz"]
NARROW_TYPES += ["float8_e8m0fnu", "bfloat16"]
TYPES = [np.dtype(code) for code in "?bhiqBHIQefdFD"] + [
    np.dtype(getattr(ml_dtypes, n)) for n in NARROW_TYPES
]

add = jax.jit(jnp.add)
add_in_place = jax.jit(jnp.add, donate_argnums=0)


def counting(count=6):
    return np.arange(count, dtype=np.float32)


@pytest.fixture
def script(run):
    """Runs Python in a process of its own, since options are read once, and gives what it prints."""

    def run_script(text, **variables):
        process = run(sys.executable, "-c", "import jax, numpy as np\n" + text, **variables)
        return process.stdout + process.stderr

    return run_script


@pytest.mark.parametrize("name", VIEWS)
def test_any_view_makes_the_round_trip(name):
    np.testing.assert_array_equal(np.asarray(jax.device_put(VIEWS[name])), VIEWS[name], strict=True)


@pytest.mark.parametrize("dtype", TYPES, ids=str)
def test_every_type_makes_the_round_trip(dtype):
    values = np.array([[1, -2, 0], [-1, 1, 2]]).astype(dtype).T
    with jax.enable_x64():
        back = np.asarray(jax.device_put(values))
    assert (back.dtype, back.shape, back.tobytes()) == (dtype, values.shape, values.tobytes())


def test_an_upload_does_not_follow_its_source():
    source = counting(1024)
    array = jax.device_put(source).block_until_ready()
    source[:] = -1
    np.testing.assert_array_equal(array, counting(1024))


def test_numpy_shares_cpu_memory_even_after_deletion():
    array = add(counting(), counting())
    if array.device.backend != "cpu":
        pytest.skip("only the CPU's memory is shared with NumPy")
    view = np.asarray(array)
    assert view.ctypes.data == array.unsafe_buffer_pointer()
    array.delete()
    add(counting(), -counting()).block_until_ready()
    np.testing.assert_array_equal(view, 2 * counting())


def test_donation_works_in_place():
    array = jax.device_put(counting())
    address = array.unsafe_buffer_pointer()
    result = add_in_place(array, counting())
    assert array.is_deleted()
    assert result.unsafe_buffer_pointer() == address
    np.testing.assert_array_equal(result, 2 * counting())


def test_donation_spares_a_numpy_view():
    array = jax.device_put(counting())
    view = np.asarray(array)
    np.testing.assert_array_equal(add_in_place(array, counting()), 2 * counting())
    np.testing.assert_array_equal(view, counting())


def test_donating_a_buffer_that_is_passed_twice_is_refused():
    array = jax.device_put(counting())
    with pytest.raises((JaxRuntimeError, ValueError), match="same buffer"):
        add_in_place(array, array)
    np.testing.assert_array_equal(array, counting())


def test_a_long_chain_of_queued_steps_keeps_its_order():
    step = jax.jit(lambda total, x: total * 3 + x, donate_argnums=0)
    x = np.arange(1 << 22, dtype=np.uint32)
    total, on_device, expected = jax.device_put(x), jax.device_put(x), x
    for _ in range(40):
        total = step(total, on_device)
        expected = expected * 3 + x
    on_device.delete()
    np.testing.assert_array_equal(total, expected)


def test_deletion_frees_the_memory():
    array = jax.device_put(counting(1000))
    device = array.device
    before = device.memory_stats()["bytes_in_use"]
    array.delete()
    assert device.memory_stats()["bytes_in_use"] <= before - 4000
    with pytest.raises((RuntimeError, ValueError), match="deleted"):
        add(array, array)


def test_results_may_be_arguments_constants_empty_or_absent():
    results = jax.jit(lambda x, empty: (x, x, jnp.asarray(counting()), empty + 1))(counting(3), counting(0))
    assert [result.tolist() for result in results] == [[0, 1, 2], [0, 1, 2], [0, 1, 2, 3, 4, 5], []]
    assert jax.jit(lambda x: None)(counting()) is None


def test_tokens_cross_the_boundary():
    token = jax.jit(jax.lax.create_token)()
    token, result = jax.jit(lambda token, x: (jax.lax.after_all(token), x + 1))(token, counting())
    token.block_until_ready()
    np.testing.assert_array_equal(result, counting() + 1)


def test_threads_share_an_executable():
    def accumulate(start):
        total = jax.device_put(counting() + start)
        for _ in range(100):
            total = add_in_place(total, counting())
        return total

    with ThreadPoolExecutor(4) as pool:
        for start, total in enumerate(pool.map(accumulate, range(4))):
            np.testing.assert_array_equal(total, 101 * counting() + start)


@runs_once
def test_a_long_program_does_not_hold_up_another_threads(run):
    code = """
import jax, os, threading
spin = jax.jit(lambda end: jax.lax.while_loop(lambda x: x < end, lambda x: x + 1, 0.0))
spin(1.0).block_until_ready()
endless = spin(1e30)
thread = threading.Thread(target=lambda: print(spin(5.0), endless.is_ready(), flush=True))
thread.start()
thread.join(60)
os._exit(0)"""
    assert run(sys.executable, "-c", code, TRIVET_THREADS=2).stdout == "5.0 False\n"


def test_arrays_and_work_move_between_devices(script):
    printed = script(
        """
x = np.ones(2, np.float32)
for device in jax.devices():
    x = jax.device_put(x, device) * 2
    print(x.device.id, x.device.backend, x.tolist())
mesh = jax.sharding.Mesh(jax.devices(), "x")
print(jax.device_put(np.arange(6.0), jax.NamedSharding(mesh, jax.P("x"))).cumsum().tolist())
""",
        TRIVET_DEVICES="cpu:2,opencl:0",
    )
    assert "0 cpu [2.0, 2.0]\n1 cpu [4.0, 4.0]\n2 opencl [8.0, 8.0]\n" in printed
    assert "[0.0, 1.0, 3.0, 6.0, 10.0, 15.0]" in printed


def test_running_out_of_memory_leaves_the_client_usable(script):
    printed = script(
        """
jax.config.update("jax_pjrt_client_create_options", {"memory_limit": "1M"})
try:
    jax.numpy.ones(1 << 20).block_until_ready()
except Exception as error:
    print(error)
print(jax.numpy.ones(2).tolist())
""",
        TRIVET_MEMORY_LIMIT="1G",
    )
    assert "RESOURCE_EXHAUSTED" in printed
    assert "the limit is 1048576" in printed
    assert "[1.0, 1.0]" in printed


def test_a_bad_device_list_names_the_remedy(script):
    assert "cpu:N" in script("jax.devices()", TRIVET_DEVICES="cuda", status=1)


def test_the_cpu_starts_no_opencl_driver(script):
    printed = script(
        "jax.numpy.ones(2).tolist(); print(open('/proc/self/maps').read())", TRIVET_DEVICES="cpu"
    )
    assert "libtrivet" in printed
    assert "libOpenCL" not in printed


def test_dump_dir_gets_the_input_the_plan_and_the_code(script, tmp_path):
    directory = tmp_path / "not" / "yet there"
    script("jax.jit(lambda x: x + 1)(np.ones(2))", TRIVET_DUMP_DIR=directory)
    names = {path.name.split("-", 3)[3] for path in directory.iterdir() if path.stat().st_size > 0}
    assert names >= {"input.mlir", "plan.txt", "code.txt"}


def test_a_dump_dir_that_cannot_be_written_is_an_error(script, tmp_path):
    (tmp_path / "file").touch()
    assert "another dump_dir" in script("jax.numpy.ones(2)", TRIVET_DUMP_DIR=tmp_path / "file", status=1)
