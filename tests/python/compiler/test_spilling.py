"""Programs that need more than `memory_limit` run within it, and give what XLA:CPU gives."""

import os

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from conftest import runs_once
from jax import lax
from jax._src.lib import xla_client

LAYERS, BATCH, WIDTH = 12, 512, 32
random = np.random.default_rng(0)
WEIGHTS = (random.normal(size=(LAYERS, WIDTH, WIDTH)) / WIDTH**0.5).astype(np.float32)
INPUTS = random.normal(size=(BATCH, WIDTH)).astype(np.float32)


def limited_device(limit):
    """The device of a client of its own."""
    jax.devices()
    options = {"memory_limit": str(limit), "devices": os.environ.get("TRIVET_DEVICES", "cpu")}
    return xla_client.make_c_api_client("trivet", options).devices()[0]


def needed_bytes(function, arguments, device):
    sharding = jax.sharding.SingleDeviceSharding(device)
    shapes = jax.tree.map(lambda a: jax.ShapeDtypeStruct(a.shape, a.dtype, sharding=sharding), arguments)
    use = function.lower(*shapes).compile().memory_analysis()
    return (
        use.argument_size_in_bytes
        + use.output_size_in_bytes
        - use.alias_size_in_bytes
        + use.temp_size_in_bytes
    )


def check(function, arguments, device):
    expected = function(*jax.device_put(arguments, jax.devices("cpu")[0]))
    found = function(*jax.device_put(arguments, device))
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=2e-4, atol=2e-5), found, expected)
    statistics = device.memory_stats()
    assert statistics["peak_pool_bytes"] <= statistics["bytes_limit"]


def check_within(share, function, *arguments, **options):
    function = jax.jit(function, **options)
    check(
        function, arguments, limited_device(int(share * needed_bytes(function, arguments, jax.devices()[0])))
    )


def layer(x, w):
    return jnp.tanh(x @ w) + jnp.sin(x)


def unrolled(weights, x):
    for w in weights:
        x = layer(x, w)
    return jnp.mean(x**2)


def scanned(weights, x):
    return jnp.mean(lax.scan(lambda x, w: (layer(x, w), None), x, weights)[0] ** 2)


def training_step(loss):
    def step(weights, x):
        value, gradient = jax.value_and_grad(loss)(weights, x)
        return jax.tree.map(lambda w, g: w - 0.5 * g, weights, gradient), value

    return step


def test_a_training_step():
    check_within(1 / 2, training_step(unrolled), list(WEIGHTS), INPUTS, donate_argnums=0)


def test_a_training_step_that_scans_over_layers():
    check_within(1 / 4, training_step(scanned), WEIGHTS, INPUTS, donate_argnums=0)


def test_a_program_that_fits_alone_makes_do_with_the_room_that_other_arrays_leave():
    step, arguments = jax.jit(training_step(scanned)), (WEIGHTS, INPUTS)
    needed = needed_bytes(step, arguments, jax.devices()[0])
    device = limited_device(2 * needed)
    ballast = [jax.device_put(np.zeros(needed // 4, np.uint8), device) + 1 for _ in range(6)]
    for _ in range(2):
        check(step, arguments, device)
    assert device.memory_stats()["bytes_in_use"] >= sum(array.nbytes for array in ballast)


def test_running_ahead_needs_no_more_memory_than_waiting_for_each_result():
    host = np.ones((256, 256), np.float32)
    device = limited_device(7 * host.nbytes)
    slow = jax.jit(lambda x: lax.fori_loop(0, 20, lambda _, x: jnp.cos(x), x).sum())
    sums = [slow(jax.device_put(host, device)) for _ in range(12)]
    np.testing.assert_allclose(sums, host.size * 0.739085, rtol=1e-3)


@runs_once
def test_loops_within_a_loop_of_unknown_length():
    def train(weights, x):
        def step(state):
            return *training_step(scanned)(state[0], x), state[2] + 1

        return lax.while_loop(lambda state: (state[2] < 3) & (state[1] >= 0), step, (weights, 0.0, 0))

    check_within(1 / 3, train, WEIGHTS, INPUTS)


@runs_once
def test_both_branches():
    def choose(weights, x, flags):
        return lax.map(lambda flag: lax.cond(flag, jax.grad(unrolled), jax.grad(scanned), weights, x), flags)

    check_within(1 / 3, choose, WEIGHTS, INPUTS, np.array([False, True]))


def test_an_array_larger_than_the_device_is_filled_updated_and_read_in_parts():
    def shuffle(x, places):
        def write(i, table):
            return lax.dynamic_update_index_in_dim(table, x * i, places[i], 0)

        def read(i, total):
            return total / 2 + lax.dynamic_index_in_dim(table, i, 0, keepdims=False)

        table = lax.fori_loop(0, len(places), write, jnp.full((31, *x.shape), 7.0))
        return lax.fori_loop(0, 34, read, table[5])

    check_within(1 / 4, shuffle, INPUTS, np.array([3, 99, 0, 3, 17, -100], np.int32))


def random_program(seed):
    """Many arrays that stay alive across nested loops and branches."""
    choices = np.random.default_rng(seed)

    def new_arrays(arrays, depth):
        a, b, c = (arrays[i] for i in choices.integers(len(arrays), size=3))
        kind = choices.integers(5 if depth < 2 else 2)
        if kind < 2:
            return [jnp.sin(jnp.cumsum(a, 1) / WIDTH + b[::-1])]
        if kind == 2:
            trips = int(choices.integers(3))
            return lax.fori_loop(0, trips, lambda _, state: block(arrays + state, depth + 1)[-2:], [a, b])
        if kind == 3:
            return [lax.cond(a[0, 0] > 0, lambda: block(arrays, depth + 1)[-1], lambda: c)]
        return [lax.dynamic_update_slice(a, b[:9], (jnp.argmax(c[0] > 0), 0))]

    def block(arrays, depth):
        for _ in range(3 if depth else 10):
            arrays = arrays + new_arrays(arrays, depth)
        return arrays

    def program(x):
        total = x
        for array in block([x, jnp.cos(x)], 0)[::-1]:
            total = jnp.cumsum(total, 1) / WIDTH + array
        return total

    return program


@runs_once
@pytest.mark.parametrize("seed", range(int(os.environ.get("SPILLED_PROGRAMS", 3))))
def test_random_programs(seed):
    # Traced once, since tracing draws the choices.
    traced = jax.make_jaxpr(random_program(seed))(INPUTS)
    function = jax.jit(lambda x: jax.core.eval_jaxpr(traced.jaxpr, traced.consts, x))
    limit = 7 * INPUTS.nbytes
    assert needed_bytes(function, (INPUTS,), jax.devices()[0]) > limit
    check(function, (INPUTS,), limited_device(limit))


def test_true_exhaustion_names_the_arrays_and_leaves_the_client_usable():
    device = limited_device("1M")
    x = jax.device_put(INPUTS, device)
    with pytest.raises(jax.errors.JaxRuntimeError) as caught:
        jax.jit(lambda x: jnp.sort(x @ x.T, axis=None)[7])(x + 1).block_until_ready()
    caught.match(r"RESOURCE_EXHAUSTED.*largest are f32\[.*\(1048576 bytes, from .*test_spilling.py:\d+\)")
    caught.match(r"largest buffers in use are f32\[512,32\] \(65536 bytes\)")
    np.testing.assert_array_equal(x + x, 2 * INPUTS)
