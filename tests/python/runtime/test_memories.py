"""JAX's memory kinds and offloading, and arrays that are shared with NumPy and through DLPack."""

import gc
import sys
import weakref
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from conftest import runs_once
from jax import lax
from jax.ad_checkpoint import checkpoint_name
from jax.experimental import compute_on
from jaxlib import xla_client

pytestmark = pytest.mark.newest_jax

Space = jax.memory.Space
HOST_KINDS = ["pinned_host", "unpinned_host"]
random = np.random.default_rng(0)
STACK = (random.normal(size=(8, 64, 64)) / 8).astype(np.float32)
ROWS = random.normal(size=(256, 64)).astype(np.float32)


def in_memory(kind):
    return jax.sharding.SingleDeviceSharding(jax.devices()[0], memory_kind=kind)


def compiled_and_run(function, *arguments, **options):
    compiled = jax.jit(function, **options).lower(*arguments).compile()
    return compiled.memory_analysis(), compiled(*arguments)


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("kind", HOST_KINDS)
def test_an_array_on_the_host_takes_no_memory_of_the_device(kind):
    device = jax.devices()[0]
    gc.collect()
    before = device.memory_stats()["bytes_in_use"]
    array = jax.device_put(ROWS, in_memory(kind))
    assert device.memory_stats()["bytes_in_use"] == before
    assert np.asarray(array).ctypes.data == array.unsafe_buffer_pointer()
    back = jax.device_put(array, Space.Device)
    assert (array.sharding.memory_kind, back.sharding.memory_kind) == (kind, "device")
    np.testing.assert_array_equal(back + back, 2 * ROWS)


@pytest.mark.parametrize("kind", HOST_KINDS)
def test_a_program_updates_state_on_the_host_in_place(kind):
    def update(state, count, x):
        state, count = jax.device_put((state, count), Space.Device)
        return state * 2 + x, count + 1

    state, count = jax.device_put((jnp.asarray(ROWS), jnp.int32(4)), in_memory(kind))
    address = state.unsafe_buffer_pointer()
    use, (state, count) = compiled_and_run(
        update, state, count, ROWS, donate_argnums=0, out_shardings=in_memory(kind)
    )
    assert (state.sharding.memory_kind, state.unsafe_buffer_pointer(), int(count)) == (kind, address, 5)
    np.testing.assert_array_equal(state, 3 * ROWS)
    assert use.host_argument_size_in_bytes == use.host_output_size_in_bytes == ROWS.nbytes + 4
    assert use.host_alias_size_in_bytes == use.argument_size_in_bytes == ROWS.nbytes


def test_a_scan_streams_its_inputs_and_outputs_layer_by_layer():
    def layer(x, w):
        x = jnp.tanh(x @ jax.device_put(w, Space.Device))
        return x, jax.device_put(x, Space.Host)

    stack = jax.device_put(STACK, in_memory("pinned_host"))
    use, (_, outputs) = compiled_and_run(partial(lax.scan, layer), ROWS[:64], stack)
    assert outputs.sharding.memory_kind == "pinned_host"
    assert use.temp_size_in_bytes < STACK.nbytes / 2
    x = ROWS[:64]
    for w, found in zip(STACK, np.asarray(outputs), strict=True):
        x = np.tanh(x @ w)
        assert_close(found, x)


@pytest.mark.parametrize("loop", ["python", "scan"])
def test_a_checkpoint_policy_keeps_activations_on_the_host(loop):
    def loss(stack, x, policy):
        @partial(jax.checkpoint, policy=policy)
        def layer(x, w):
            for _ in range(3):
                x = jnp.sin(checkpoint_name(x @ w, "product"))
            return x, None

        if loop == "scan":
            return lax.scan(layer, x, stack)[0].mean()
        for w in stack:
            x, _ = layer(x, w)
        return x.mean()

    policies = jax.checkpoint_policies
    offload = policies.save_and_offload_only_these_names(
        names_which_can_be_saved=[],
        names_which_can_be_offloaded=["product"],
        offload_src="device",
        offload_dst="pinned_host",
    )
    kept, expected = compiled_and_run(
        jax.grad(partial(loss, policy=policies.save_only_these_names("product"))), STACK, ROWS
    )
    moved, found = compiled_and_run(jax.grad(partial(loss, policy=offload)), STACK, ROWS)
    assert_close(found, expected)
    assert kept.host_temp_size_in_bytes == 0
    assert moved.host_temp_size_in_bytes >= 3 * len(STACK) * ROWS.nbytes
    assert moved.temp_size_in_bytes < 0.6 * kept.temp_size_in_bytes


def on_the_host(function):
    if jax.__version_info__ < (0, 11):
        return jax.jit(compute_on.compute_on("device_host")(function))
    return jax.jit(
        compute_on.compute_on(function, compute_type="device_host", out_memory_spaces=Space.Device)
    )


def test_compute_on_the_host_takes_arrays_from_there():
    function = on_the_host(lambda x: x[3] * x[1:3].sum(0))
    assert_close(function(jax.device_put(STACK, in_memory("pinned_host"))), STACK[3] * STACK[1:3].sum(0))


def test_a_factorisation_under_compute_on_keeps_trivets_own_rule():
    inverse = on_the_host(jnp.linalg.inv)
    matrix = STACK[0, :8, :8] + np.eye(8, dtype=np.float32)
    assert_close(inverse(matrix), np.linalg.inv(matrix))


@runs_once
def test_offloading_and_spilling_on_several_devices(run):
    script = """
import jax, jax.numpy as jnp, numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec as P

def step(stack, x):
    def loss(stack):
        return jax.lax.scan(lambda x, w: (jnp.sin(x @ w), None), x, stack)[0].mean()
    stack = jax.device_put(stack, jax.memory.Space.Device)
    return stack - jax.grad(loss)(stack)

random = np.random.default_rng(0)
stack, x = random.normal(size=(16, 32, 32)).astype("f") / 6, random.normal(size=(2048, 32)).astype("f")
mesh = Mesh(jax.devices(), ("x",))
on_host = NamedSharding(mesh, P(None, "x"), memory_kind="pinned_host")
arguments = jax.device_put((stack, x), (on_host, NamedSharding(mesh, P("x"))))
compiled = jax.jit(step, out_shardings=on_host).lower(*arguments).compile()
found = compiled(*arguments)
expected = jax.jit(step)(*jax.device_put((stack, x), jax.devices("cpu")[0]))
np.testing.assert_allclose(found, expected, atol=1e-5)
print(found.sharding == on_host, compiled.memory_analysis().host_temp_size_in_bytes > 1 << 20)
"""
    process = run(sys.executable, "-c", script, TRIVET_DEVICES="cpu:4", TRIVET_MEMORY_LIMIT="1M")
    assert process.stdout == "True True\n"


def aligned_copy(array):
    space = np.empty(array.nbytes + 64, np.uint8)
    copy = space[-space.ctypes.data % 64 :][: array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def test_an_aligned_numpy_array_is_shared_on_request_until_the_last_use():
    jax.devices()
    device = xla_client.make_c_api_client("trivet", {"share_uploads": True}).devices()[0]
    kind = "device" if device.backend == "cpu" else "unpinned_host"
    source = aligned_copy(ROWS)
    array = jax.device_put(source, jax.sharding.SingleDeviceSharding(device, memory_kind=kind))
    assert array.unsafe_buffer_pointer() == source.ctypes.data
    negate = jax.jit(
        lambda x: -jax.device_put(x, Space.Device), donate_argnums=0, out_shardings=array.sharding
    )
    np.testing.assert_array_equal(negate(array), -ROWS)
    np.testing.assert_array_equal(source, ROWS)

    watcher = weakref.ref(source)
    del source, array
    jax.device_put(ROWS)  # jaxlib lets go of objects in its next call
    gc.collect()
    assert watcher() is None


UPLOADS = {
    "array": jnp.array,
    "asarray": jnp.asarray,
    "device_put": jax.device_put,
    "argument": jax.jit(
        lambda a: lax.while_loop(lambda s: s[0] < 99, lambda s: (s[0] + 1, -s[1]), (1, a))[1]
    ),
    "callback": lambda a: jax.make_array_from_callback(a.shape, in_memory("device"), a.__getitem__),
    **{kind: lambda a, kind=kind: jax.device_put(a, in_memory(kind)) for kind in HOST_KINDS},
}


@pytest.mark.parametrize("name", UPLOADS)
def test_an_upload_keeps_its_values_when_the_source_is_reused(name):
    source = aligned_copy(ROWS)
    array = UPLOADS[name](source)
    source[...] = 0
    np.testing.assert_array_equal(array, ROWS)


@pytest.mark.parametrize("dtype", [np.int32, np.bool_, jnp.int4])
def test_large_views_are_uploaded_by_several_threads(dtype):
    whole = np.random.default_rng(1).integers(-8, 8, (3, 131, 11003), np.int8).astype(dtype)
    for view in [
        whole,
        whole.T,
        whole[::-1, 1:, 5:],
        whole[..., ::2],
        whole.ravel()[::-1],
        whole.swapaxes(1, 2),
    ]:
        assert np.array_equal(jax.device_put(view), view)


def test_dlpack_shares_what_lies_on_the_host():
    array = jax.device_put(ROWS, in_memory("pinned_host"))
    shared, copied = np.from_dlpack(array, copy=False), np.from_dlpack(array, copy=True)
    assert shared.ctypes.data == array.unsafe_buffer_pointer() != copied.ctypes.data
    del array
    np.testing.assert_array_equal(shared, ROWS)
    np.testing.assert_array_equal(copied, ROWS)


@pytest.mark.parametrize("dtype", [jnp.float32, jnp.bfloat16, jnp.bool_, jnp.complex64, jnp.int8])
def test_dlpack_to_and_from_jax_on_the_cpu(dtype):
    values, cpu = (ROWS * 9).astype(dtype), jax.devices("cpu")[0]
    there = jnp.from_dlpack(jax.device_put(values), device=cpu)
    back = jnp.from_dlpack(there, device=jax.devices()[0])
    assert (there.device, back.device, jnp.from_dlpack(back).device) == (
        cpu,
        jax.devices()[0],
        jax.devices()[0],
    )
    np.testing.assert_array_equal(np.asarray(back), values, strict=True)


@pytest.mark.parametrize("copy", [None, True, False])
def test_dlpack_from_numpy(copy):
    source = aligned_copy(ROWS)
    can_share = jax.devices()[0].backend == "cpu"
    if copy is False:
        with pytest.raises(ValueError, match="Specified input which requires a copy"):
            jnp.from_dlpack(source.ravel()[1:], copy=False)
    if copy is not False or can_share:
        array = jnp.from_dlpack(source, copy=copy)
        assert (array.unsafe_buffer_pointer() == source.ctypes.data) == (can_share and not copy)
        np.testing.assert_array_equal(array, ROWS)
    np.testing.assert_array_equal(jnp.from_dlpack(source.ravel()[1:]), ROWS.ravel()[1:])
    np.testing.assert_array_equal(jnp.from_dlpack(source.T), ROWS.T)
