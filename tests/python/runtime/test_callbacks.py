"""What JAX keeps for its own platforms: printing, callbacks, checks and approximate top-k."""

import io
import re
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental import checkify, io_callback
from jax.experimental.buffer_callback import buffer_callback

pytestmark = pytest.mark.newest_jax

X = np.arange(6, dtype=np.float32).reshape(2, 3)


def like(array):
    return jax.ShapeDtypeStruct(array.shape, array.dtype)


def open_loop(x):
    """Counts to 3 or more. A loop with no known end sends a program's first run to the queue."""
    return lax.while_loop(lambda x: x < 3, lambda x: x + 1, x)


def test_print(capsys):
    jax.jit(lambda x: jax.debug.print("{} and {y}", x[0] + 1, y=x.sum()))(X)
    jax.jit(lambda: jax.debug.print("no operands"))()
    jax.effects_barrier()
    assert capsys.readouterr().out == "[1. 2. 3.] and 15.0\nno operands\n"


def test_ordered_effects_in_loops_and_branches():
    seen = []

    def note(label, value):
        jax.debug.callback(lambda value: seen.append((label, int(value))), value, ordered=True)

    def goes_on(i):
        note("test", i)
        return i < 2

    def step(i):
        lax.cond(i == 0, lambda: note("first", i), lambda: note("later", i))
        return i + 1

    @jax.jit
    def program(start):
        end = lax.while_loop(goes_on, step, start)
        lax.scan(lambda _, i: (note("scan", i), None), None, end + jnp.arange(2))

    program(0)
    jax.effects_barrier()
    steps = [("test", 0), ("first", 0), ("test", 1), ("later", 1), ("test", 2), ("scan", 2), ("scan", 3)]
    assert seen == steps


def test_barrier_waits_for_a_slow_program_before_a_quick_one():
    seen, may_go_on = [], threading.Event()

    def slow(_):
        assert may_go_on.wait(60)
        seen.append("slow")

    jax.jit(lambda x: jax.debug.callback(slow, open_loop(x)))(0)
    jax.jit(lambda: jax.debug.callback(lambda: seen.append("quick")))()
    may_go_on.set()
    jax.effects_barrier()
    assert seen == ["slow", "quick"]


def test_io_callback_carries_state_between_trips():
    total = np.zeros((), np.int32)

    def add(value):
        total[...] += value
        return total.copy()

    def step(_, value):
        return None, io_callback(add, like(total), value, ordered=True)

    sums = jax.jit(lambda: lax.scan(step, None, jnp.arange(50))[1])()
    np.testing.assert_array_equal(sums, np.cumsum(np.arange(50)))


def test_one_function_called_twice_with_a_callback_inside():
    inner = jax.jit(lambda x: jax.pure_callback(np.square, like(x), x))
    np.testing.assert_array_equal(jax.jit(lambda x: inner(inner(x) + 1))(X), (X**2 + 1) ** 2)


@pytest.mark.parametrize("method", ["sequential", "expand_dims"])
def test_pure_callback_under_vmap_and_grad(method):
    @jax.custom_jvp
    def sine(x):
        return jax.pure_callback(np.sin, like(x), x, vmap_method=method)

    @sine.defjvp
    def slope(primals, tangents):
        cosine = jax.pure_callback(np.cos, like(primals[0]), primals[0], vmap_method=method)
        return sine(*primals), cosine * tangents[0]

    values, slopes = jax.jit(jax.vmap(jax.value_and_grad(sine)))(X[1])
    np.testing.assert_allclose(values, np.sin(X[1]), rtol=1e-6)
    np.testing.assert_allclose(slopes, np.cos(X[1]), rtol=1e-6)


def test_every_kind_of_array_there_and_back():
    numbers = np.array([[-2, -1, 0], [1, 0, -2]])
    arrays = [numbers.astype(kind) for kind in (bool, jnp.int2, jnp.int4, np.int8, jnp.bfloat16)]
    arrays += [numbers.astype(jnp.float4_e2m1fn), (X + 1j * numbers).astype(np.complex64), X[:0]]
    seen = []

    def transpose_all(*given):
        seen.extend(np.asarray(array) for array in given)
        return [np.asarray(array).T for array in given]

    @jax.jit
    def program(*inputs):
        results = jax.pure_callback(transpose_all, [like(array.T) for array in inputs], *inputs)
        return [result.astype(np.complex64) for result in results]

    for array, result in zip(arrays, program(*arrays), strict=True):
        np.testing.assert_array_equal(result, array.T.astype(np.complex64), strict=True)
    for array, given in zip(arrays, seen, strict=True):
        np.testing.assert_array_equal(given, array, strict=True)


def test_callback_may_keep_its_arguments():
    kept = []
    program = jax.jit(lambda x: jax.debug.callback(kept.append, x + 1))
    for i in range(3):
        program(np.full(1000, i, np.float32))
    jax.effects_barrier()
    np.testing.assert_array_equal(kept, np.broadcast_to([[1], [2], [3]], (3, 1000)))


def refuse_ten(value):
    if value == 10:
        raise KeyError("ten is out")
    return value


def test_exception_comes_with_the_results_and_the_barrier():
    program = jax.jit(lambda x: io_callback(refuse_ten, like(x), x) + 1)
    with pytest.raises(jax.errors.JaxRuntimeError, match="ten is out"):
        program(10).block_until_ready()
    with pytest.raises(jax.errors.JaxRuntimeError, match="ten is out"):
        jax.effects_barrier()
    assert program(20) == 21
    jax.effects_barrier()


AFTER_A_FAILURE = """
import jax, jax.numpy as jnp

def fail(_):
    raise ValueError("boom")

x = jnp.ones((300, 300))
failing = jax.jit(lambda x: (jax.debug.callback(fail, (x @ x).sum(), ordered=True), x + 1)[1])
later = jax.jit(lambda x: jax.debug.print("later", ordered=True))

def caught(action):
    try:
        action()
    except jax.errors.JaxRuntimeError as error:
        print("caught", "boom" in str(error))
"""


@pytest.mark.parametrize(
    ("steps", "output", "is_printed_at_exit"),
    [
        ("caught(failing(x).block_until_ready)", "caught True", False),
        (
            "failing(x); caught(jax.effects_barrier); jax.effects_barrier(); later(x)",
            "caught True later",
            False,
        ),
        ("caught(failing(x).tolist); later(x); jax.effects_barrier()", "caught True later", False),
        ("failing(x); caught(lambda: later(x)); later(x)", "caught True later", False),
        ("caught(failing(x).block_until_ready); failing(x)", "caught True", True),
    ],
)
def test_error_of_an_ordered_callback_is_reported_once(run, steps, output, is_printed_at_exit):
    process = run(sys.executable, "-c", AFTER_A_FAILURE + steps)
    assert process.stdout.split() == output.split()
    assert ("JaxRuntimeError" in process.stderr) == is_printed_at_exit


def test_wrong_result_is_explained():
    with pytest.raises(jax.errors.JaxRuntimeError, match="Incorrect output shape"):
        jax.jit(lambda x: jax.pure_callback(np.ravel, like(x), x))(X).block_until_ready()


def test_callback_runs_programs_and_callbacks_on_the_same_device():
    device = jax.devices()[0]
    inner = jax.jit(lambda x: jax.pure_callback(lambda x: x * 2, like(x), open_loop(x)))

    def compute(value):
        return inner(jax.jit(open_loop)(jax.device_put(value, device)))

    assert jax.jit(lambda x: jax.pure_callback(compute, like(x), x))(0) == 6


def test_callback_waits_for_a_thread_that_uses_the_device_while_calls_pile_up():
    count = jax.jit(open_loop)
    all_are_submitted = threading.Event()

    def ask_worker(value):
        assert all_are_submitted.wait(60)
        return value + workers.submit(lambda: np.asarray(count(0))).result(60)

    program = jax.jit(lambda x: jax.pure_callback(ask_worker, like(x), open_loop(x)))
    with ThreadPoolExecutor(1) as workers:
        value = np.int32(3)
        for _ in range(40):
            value = program(value)
        all_are_submitted.set()
        assert value == 3 + 40 * 3


def test_breakpoint():
    output = io.StringIO()

    @jax.jit
    def program(x):
        doubled = x * 2
        jax.debug.breakpoint(stdin=io.StringIO("p doubled.tolist()\nc\n"), stdout=output, backend="cli")
        return doubled

    program(X[1])
    jax.effects_barrier()
    assert "[6.0, 8.0, 10.0]" in output.getvalue()


def test_buffer_callback_fills_and_aliases_outputs():
    def fill(_, outputs, x, *, y):
        assert outputs[0].writeable
        assert not x.writeable
        assert np.shares_memory(x, outputs[1])
        np.asarray(outputs[0])[...] = np.asarray(x) * np.asarray(y)
        np.asarray(outputs[1])[0] = -1

    call = buffer_callback(fill, (like(X), like(X)), input_output_aliases={0: 1})
    product, patched = jax.jit(lambda x: call(x, y=x + 1))(X)
    np.testing.assert_array_equal(product, X * (X + 1))
    np.testing.assert_array_equal(patched, [[-1, -1, -1], X[1]])


def positive_root(x):
    checkify.check(x > 0, "{x} is not positive", x=x)
    return jnp.sqrt(x)


def test_checkify_returns_errors():
    checked = jax.jit(checkify.checkify(positive_root))
    assert checked(4.0)[0].get() is None
    assert "-1.0 is not positive" in checked(-1.0)[0].get()


def test_check_under_jit_raises():
    with jax._src.config.xla_runtime_errors(True):
        root = jax.jit(positive_root)
        assert root(4.0) == 2
        with pytest.raises(jax.errors.JaxRuntimeError, match=r"-1\.0 is not positive"):
            root(-1.0).block_until_ready()
        assert root(9.0) == 3


def test_debug_check_is_silent_without_checkify():
    assert jax.jit(lambda x: (checkify.debug_check(x > 0, "never seen"), x + 1)[1])(-3) == -2


@pytest.mark.parametrize(("find", "sign"), [(lax.approx_max_k, -1), (lax.approx_min_k, 1)])
@pytest.mark.parametrize(("axis", "aggregate"), [(0, True), (1, False)])
def test_approximate_top_k_is_exact(find, sign, axis, aggregate):
    x = np.random.default_rng(0).integers(0, 500, (7, 3000)).astype(np.float32)
    values, indices = find(x, 5, reduction_dimension=axis, aggregate_to_topk=aggregate)
    count = values.shape[axis]
    assert count == 5 if aggregate else 5 < count < 3000
    expected = np.argsort(sign * x, axis, kind="stable").take(range(count), axis)
    np.testing.assert_array_equal(indices, expected)
    np.testing.assert_array_equal(values, np.take_along_axis(x, expected, axis))


EVERY_FEATURE = """
import jax, jax.numpy as jnp
from jax.experimental import io_callback

@jax.jit
def program(x):
    x = jax.pure_callback(lambda x: jnp.cumsum(x), x, x)
    x = io_callback(lambda x: x + 1, x, x, ordered=True)
    jax.debug.callback(lambda x: print(x.device.platform), x, ordered=True)
    jax.debug.print("{}", x, ordered=True)

program(jnp.arange(3))
"""


def test_callbacks_need_no_cpu_backend(run):
    process = run(sys.executable, "-c", EVERY_FEATURE, JAX_PLATFORMS="trivet")
    assert process.stdout == "trivet\n[1 2 4]\n"
    assert "Trivet cannot" not in process.stderr


def test_callbacks_on_the_cpu_backend_are_untouched():
    x = jax.device_put(X, jax.devices("cpu")[0])
    program = jax.jit(lambda x: jax.pure_callback(np.negative, like(x), x))
    assert "stablehlo.send" not in program.lower(x).as_text()
    np.testing.assert_array_equal(program(x), -X)


def test_missing_hook_costs_only_its_feature(run):
    newer_jax = "from jax._src import checkify; del checkify.check_lowering_rule"
    process = run(sys.executable, "-c", newer_jax + EVERY_FEATURE, JAX_PLATFORMS="trivet")
    assert process.stdout == "trivet\n[1 2 4]\n"
    assert re.findall(r"cannot switch on (.*) with JAX", process.stderr) == ["checkify's checks under jit"]
