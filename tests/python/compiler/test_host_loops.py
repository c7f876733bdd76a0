"""Loops whose iterations the host launches: tables of counters, predication, prologues and rotation.

Most arrays are too large for a loop to become one kernel, and all hold integers, so that results are exact.
"""

import re

import jax
import numpy as np
import pytest
from conftest import runs_once
from jax import lax
from jax.experimental import serialize_executable
from numpy.testing import assert_array_equal
from stand_in import Calls

pytestmark = pytest.mark.gpu_schedule

A, B = np.random.default_rng(0).integers(-99, 99, (2, 300, 1001), np.int32)


class Eagerly:
    """NumPy, with the control flow of `lax`."""

    @staticmethod
    def while_loop(test, step, state):
        while test(state):
            state = step(state)
        return state

    @staticmethod
    def fori_loop(first, limit, step, state):
        for i in range(first, limit):
            state = step(np.int32(i), state)
        return state

    @staticmethod
    def scan(step, state, inputs):
        outputs = []
        for row in inputs:
            state, output = step(state, row)
            outputs.append(output)
        return state, np.stack(outputs)

    @staticmethod
    def cond(holds, if_true, if_false, state):
        return (if_true if holds else if_false)(state)


def repeat(control, trips, step, state):
    """A loop whose trip count the compiler does not know."""
    return control.while_loop(lambda s: s[0] < trips, lambda s: (s[0] + 1, step(s[1])), (0 * trips, state))


def leapfrog(state):
    a, b = state
    return b, a[::-1] - b[:, ::-1]


def with_swaps(control, trips, a, b):
    return repeat(control, trips, lambda s: (s[1], s[2], s[0][::-1] + s[1]), (a, b, a - b))


def with_copies(control, trips, a, b):
    return repeat(control, trips, lambda s: (s[1][::-1] + s[2][::-1], s[0], s[0]), (a, b, a - b))


def with_reductions(control, trips, a, b):
    """Its kernels have barriers on a GPU, in the condition too."""

    def step(state):
        left, x = state
        return left - 1, x[::-1] + x.max(1, keepdims=True) % 7 - x.min() % 5

    return control.while_loop(lambda s: s[0].max() > 0, step, (b - b.max() + trips, a))


def with_the_condition_as_state(control, trips, a, b):
    return control.while_loop(
        lambda s: s[0], lambda s: (s[1] + 1 < trips, s[1] + 1, leapfrog(s[2])), (trips > 0, 0 * trips, (a, b))
    )


def with_a_condition_that_holds_again(control, trips, a, b):
    return control.while_loop(
        lambda s: s[0] != trips, lambda s: (s[0] + 1, leapfrog(s[1])), (0 * trips, (a, b))
    )


def around_a_counted_loop(control, trips, a, b):
    def step(state):
        return control.fori_loop(0, 3, lambda i, s: leapfrog((s[0] + i, s[1])), state)

    return repeat(control, trips, step, (a, b))


def within_a_counted_loop(control, trips, a, b):
    return control.fori_loop(0, 3, lambda i, s: repeat(control, trips - i, leapfrog, s)[1], (a, b))


def around_an_open_loop_and_a_branch(control, trips, a, b):
    def step(state):
        state = repeat(control, state[0][0, 0] % 6, leapfrog, state)[1]
        return control.cond(state[0][1, 1] % 2 == 0, leapfrog, lambda s: s[::-1], state)

    return repeat(control, trips, step, (a, b))


def check(program, arguments_of_runs):
    compiled = jax.jit(lambda *arguments: program(lax, *arguments))
    for arguments in arguments_of_runs:
        with np.errstate(over="ignore"):
            expected = program(Eagerly, *arguments)
        for got, wanted in zip(*map(jax.tree.leaves, (compiled(*arguments), expected)), strict=True):
            assert_array_equal(got, wanted)


def test_an_open_loop_ends_at_any_iteration():
    check(with_swaps, [(np.int32(trips), A, B) for trips in range(46)])


@pytest.mark.parametrize(
    "program",
    [
        with_reductions,
        with_copies,
        with_the_condition_as_state,
        with_a_condition_that_holds_again,
        around_a_counted_loop,
        within_a_counted_loop,
        around_an_open_loop_and_a_branch,
    ],
)
def test_open_loops(program):
    check(program, [(np.int32(trips), A, B) for trips in (0, 1, 2, 3, 4, 5, 11, 12, 13)])


def several_counters(control, a, b):
    def step(i, state):
        up, down, returned, x = state
        return up + np.int8(100), down - 3, returned + 2, x[::-1] * i + up + down * returned

    return control.fori_loop(-2, 5, step, (np.int8(7), np.int32(9), np.int32(1), a))[2:]


def a_counter_before_and_after_its_increment(control, a, b):
    def step(_, state):
        count, last, following, x = state
        x = x[::-1] * last + count - following
        return count + 1, count, count + 1, x[:, ::-1] * (count + 1) + x.max()

    return control.fori_loop(0, 5, step, (np.int32(4), np.int32(-1), np.int32(0), a))[1:]


def nested_counters(control, a, b):
    def step(i, state):
        state = control.fori_loop(1, 4, lambda j, s: leapfrog((s[0] * i + j, s[1])), state)
        return control.fori_loop(i, 3, lambda j, s: leapfrog((s[0] - j, s[1])), state)

    return control.fori_loop(0, 4, step, (a, b))


@pytest.mark.parametrize(
    "program", [several_counters, a_counter_before_and_after_its_increment, nested_counters]
)
def test_counters(program):
    check(program, [(A, B), (B, A)])


def stacked_states(control, a, b):
    """On a GPU, each iteration stores its output during the next, after the state has been swapped."""

    def step(x, shift):
        x = x[::-1] + shift
        return x, x[:3]

    return control.scan(step, a, b[0, :5])


def stacked_in_an_inner_loop(control, a, b):
    def step(x, row):
        x = x[:, ::-1] - row
        return x, x[7] * row

    return control.scan(lambda x, rows: control.scan(step, x, rows), a, b[:20].reshape(4, 5, -1))


def centred_products(control, matrix, rows):
    """On a GPU, each work-group of a product centres the vector itself, and the first stores the residual."""

    def step(x, row):
        for _ in range(2):
            x = x + row
            x = (x - x.sum() % 9) @ matrix % 11 + x
        return x, x.max()

    return control.scan(step, rows[0], rows)


def gated_recurrence(control, matrix, rows):
    """On a GPU, it is one work-group."""

    def step(x, row):
        gates = x @ matrix
        x = (gates[:, :64] * gates[:, 64:128] + gates[:, 128:] + row) % 5
        return x, x

    return control.scan(step, rows[0], rows)


def small_floats(*shape):
    return np.random.default_rng(shape).integers(-2, 3, shape).astype(np.float32)


SCANS = {
    stacked_states: (A, B),
    stacked_in_an_inner_loop: (A, B),
    centred_products: (small_floats(512, 512), small_floats(6, 512)),
    gated_recurrence: (small_floats(64, 192), small_floats(6, 16, 64)),
}


@pytest.mark.parametrize("program", SCANS)
def test_scans(program):
    check(program, [SCANS[program]])


@runs_once
@pytest.mark.parametrize(
    ("program", "per_iteration"), [(stacked_states, 1), (centred_products, 2), (gated_recurrence, 0)]
)
def test_small_steps_have_no_launches_of_their_own(trivet, program, per_iteration):
    text = jax.jit(lambda *arguments: program(lax, *arguments)).lower(*SCANS[program]).as_text()
    plan = trivet("explain", "--devices=opencl", "--option=opencl_schedule=h100", "-", stdin=text).stdout
    assert len(re.findall(r"^ {6}(?:kernel\d+|copy) .*:.* ->", plan, re.MULTILINE)) == per_iteration, plan


def test_a_stored_executable_keeps_its_cursors():
    arguments = np.int32(5), A, B
    compiled = jax.jit(lambda *arguments: around_a_counted_loop(lax, *arguments)).lower(*arguments).compile()
    loaded = serialize_executable.deserialize_and_load(*serialize_executable.serialize(compiled))
    assert_array_equal(loaded(*arguments)[1], around_a_counted_loop(Eagerly, *arguments)[1])


def test_an_effect_happens_once_in_each_iteration():
    seen = []

    def step(x):
        jax.debug.callback(lambda corner: seen.append(int(corner)), x[0, 0])
        return x[:, ::-1][:, ::-1] + 1

    jax.block_until_ready(jax.jit(lambda trips, x: repeat(lax, trips, step, x))(5, A))
    jax.effects_barrier()
    assert seen == [A[0, 0] + i for i in range(5)]


@runs_once
def test_launches_and_waits_at_the_driver(stand_in):
    calls = stand_in.python("""
        def loop(trips, x):
            return jax.lax.fori_loop(0, trips, lambda i, x: x[::-1] + i, x)

        x = jax.device_put(np.zeros((300, 1001), np.int32))
        counted, uncounted = jax.jit(loop, static_argnums=0), jax.jit(loop)
        for function, trips in (counted, 64), (uncounted, jax.device_put(64)), (uncounted, jax.device_put(1)):
            function(trips, x).block_until_ready()
            mark()
            result = function(trips, x).block_until_ready()
            mark()
            assert (np.asarray(result) == sum(range(int(trips)))).all()
    """).calls
    marks = [i for i, call in enumerate(calls) if call.name == "mark"]
    counted, long, short = (
        Calls(calls[first:last]) for first, last in zip(marks[::2], marks[1::2], strict=True)
    )
    assert len(counted.launches) == 64
    assert len(counted.named("clEnqueueCopyBuffer")) <= 2  # before and after the loop
    assert len(long.waits) <= 64 / 8
    assert len(short.waits) <= 2  # with the one at the run's end
    assert len(short.launches) <= 12
