"""Updates stay in place: they are right beside XLA:CPU, and no step of their plans writes the whole array."""

import functools
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from conftest import runs_once
from jax import lax
from numpy.testing import assert_array_equal

pytestmark = pytest.mark.gpu_schedule


def set_row(a, i):
    return a.at[i].set(a[i - 1] + 1)


def update_slice(a, i):
    return lax.dynamic_update_slice(a, a[i - 1][None] * 2, (i, 0))


def keep(a, _):
    return a


def flag(a, i):
    return a[i, 1].real > 1


def scale_row(a, i):
    return a.at[i].multiply(a[i - 1])


def under_cond(step, other=keep):
    return lambda a, i: lax.cond(flag(a, i), step, other, a, i)


def under_where(step, other=keep):
    return lambda a, i: jnp.where(flag(a, i), step(a, i), other(a, i))


def twice(step):
    return lambda a, i: step(step(a, i), i + 1)


def in_inner_loop(step):
    return lambda a, i: lax.fori_loop(0, 3, lambda j, a: step(a, i + j), a)


def switch(a, i):
    return lax.switch(i % 3 + flag(a, i), [set_row, update_slice, keep], a, i)


def try_update(a, i):
    new = set_row(a, i)
    return lax.cond(new[i, 0] > a[i, 0], lambda: new, lambda: a)


def loop(step):
    return lambda a: lax.fori_loop(1, 7, lambda i, a: step(a, i), a)


def until(step):
    return lambda a: lax.while_loop(
        lambda s: s[1] < 7, lambda s: (step(*s), s[1] + 1), (a, a[0, 0].astype(int))
    )[0]


def while_below(a, i):
    """Only its own update ends it."""
    return lax.while_loop(lambda a: a[i, 2] < 6, lambda a: update_slice(a.at[i, 2].add(2), i + 1), a)


def gradient(function):
    return jax.grad(lambda a: (function(a) ** 2).sum())


def recurrence(read):
    """Only reads the array, so its cotangent is a sum of updates."""
    return lambda a: lax.fori_loop(1, 7, lambda i, total: total + read(a, i), a[0])


def with_ref(a):
    ref = jax.new_ref(a)

    def step(i, _):
        lax.cond(flag(ref, i), lambda: ref.set(ref[i - 1] + 1, i), lambda: None)
        ref[i + 1, 2] += 1

    lax.fori_loop(1, 7, step, None)
    return ref[...]


def scanned_layers(cache, i):
    def layer(total, a):
        a = a.at[i].set(total)
        return total + a[i - 1] + a[i], a

    return lax.scan(layer, jnp.ones(4), cache)[1]


def indexed_layers(cache, i):
    """The first and the last index are out of range."""
    return cache.at[i * 2 - 6].set(set_row(cache[i * 2 - 6], i))


def rows(i):
    return jnp.stack([i, i + 5, i])


ROWS = 1031
# Each is a function of one array, with its batch axes and its type.
PROGRAMS = {
    "switch": (loop(switch),),
    "nested_cond": (loop(under_cond(under_cond(set_row, in_inner_loop(update_slice)))),),
    "where_of_two": (loop(under_where(twice(set_row), update_slice)),),
    "where_of_cond": (loop(under_where(under_cond(update_slice))),),
    "cond_picks": (loop(try_update),),
    "one_hot": (loop(lambda a, i: jnp.where((jnp.arange(ROWS) == i)[:, None], a[i - 1] + 1, a)),),
    "flattened": (loop(under_cond(lambda a, i: a.ravel().at[i].add(1).reshape(a.shape))),),
    "ref": (with_ref,),
    "complex": (loop(under_where(under_cond(scale_row, update_slice))), (), np.complex64),
    "vmap_of_where": (jax.vmap(loop(under_where(lambda a, i: set_row(a, i).at[i + 1].add(2)))), (3,)),
    "vmap_of_switch": (jax.vmap(loop(switch)), (3,)),
    "vmap_of_while": (jax.vmap(until(under_cond(set_row, update_slice))), (3,)),
    "vmap_of_inner_loop": (jax.vmap(loop(under_cond(in_inner_loop(set_row)))), (3,)),
    "vmap_of_two_whiles": (jax.vmap(until(while_below)), (3,)),
    "gradient": (gradient(loop(lambda a, i: scale_row(update_slice(a, i), i + 1).at[i].add(a[0]))),),
    "gradient_of_many": (gradient(loop(lambda a, i: a.at[rows(i)].set(a[rows(i - 1)] * 2))),),
    "gradient_of_cond": (gradient(loop(under_cond(scale_row, set_row))),),
    "gradient_of_where": (gradient(loop(under_where(twice(set_row), update_slice))),),
    "gradient_of_reads": (
        gradient(recurrence(lambda a, i: lax.cond(flag(a, i), lambda: a[rows(i)].sum(0), lambda: a[i]))),
    ),
    "gradient_of_inner_reads": (
        gradient(recurrence(lambda a, i: lax.fori_loop(0, 2, lambda j, t: t + a[i + j], a[i]))),
    ),
    "cache_as_scan_input": (loop(scanned_layers), (3,)),
    "cache_under_vmap": (jax.vmap(loop(scanned_layers)), (2, 3)),
    "cache_by_index": (loop(indexed_layers), (5,)),
    "cache_stacked_again": (loop(lambda cache, i: jnp.stack([set_row(a, i) for a in cache])), (3,)),
}
DONATED = {
    "donated_under_cond": (lambda a: under_cond(set_row)(a, 3),),
    "donated_under_where": (lambda a: under_where(update_slice)(a, 3),),
    "donated_complex": (lambda a: under_cond(under_where(set_row))(a, 3), (), np.complex64),
    "donated_cache": (lambda cache: scanned_layers(cache, 3), (3,)),
}


def assert_as_on_xla(function, *arguments, **options):
    with jax.default_device(jax.devices("cpu")[0]):
        expected = jax.jit(function)(*arguments)
    jax.tree.map(assert_array_equal, jax.jit(function, **options)(*arguments), expected)


def make_array(batch=(), dtype=np.float32):
    """Small integers, on which every order of operations is exact."""
    parts = np.random.default_rng(0).integers(4, size=(2, *batch, ROWS, 4))
    return (parts[0] + 1j * parts[1] if dtype == np.complex64 else parts[0]).astype(dtype)


def steps_in_loops(steps):
    """Those of the program's own loops. A loop over the few tiles of a batch copies each tile once."""
    loop_indent = None
    for step in steps.splitlines():
        indent = len(step) - len(step.lstrip())
        if loop_indent is not None and indent > loop_indent:
            yield step
        else:
            loop_indent = indent if re.match(" *(while|repeat 6 times)", step) else None


@functools.cache
def passes_up_to_steps(trivet):
    names = [line.split()[0] for line in trivet("opt", "--list").stdout.splitlines()]
    return ",".join(names[names.index("inline") : names.index("build-steps") + 1])


@pytest.mark.parametrize("name", [*PROGRAMS, *DONATED])
def test_only_updates_write_the_array(name, trivet, tmp_path):
    function, *kind = {**PROGRAMS, **DONATED}[name]
    array, options = make_array(*kind), {"donate_argnums": (0,) * (name in DONATED)}
    assert_as_on_xla(function, array, **options)

    (program := tmp_path / "program.mlir").write_text(jax.jit(function, **options).lower(array).as_text())
    slots, steps = trivet("opt", "--passes", passes_up_to_steps(trivet), program).stdout.split("steps:")
    large = {slot for slot, size in re.findall(r"(slot\d+): (\d+) bytes", slots) if int(size) >= ROWS}
    checked = steps.splitlines() if name in DONATED else steps_in_loops(steps)
    writers = [step for step in checked if large & set(step.partition("->")[2].split())]
    assert writers
    assert [step for step in writers if not re.search("scatter:|dynamic_update_slice:", step)] == []


def test_gradient_of_vmap_of_cond_saves_no_masks():
    function, array = gradient(jax.vmap(loop(under_cond(set_row)))), make_array((3,))
    assert_as_on_xla(function, array)
    assert jax.jit(function).lower(array).compile().memory_analysis().temp_size_in_bytes < 5 * array.nbytes


def test_a_loop_reads_the_rows_that_it_has_stacked_so_far():
    def stack(layers):
        def step(i, state):
            stacked = lax.dynamic_update_index_in_dim(state[0], layers[i].at[i].set(9), i, 0)
            return stacked, state[1] + stacked.sum()

        return lax.fori_loop(0, len(layers), step, (jnp.zeros_like(layers), 0))

    assert_as_on_xla(stack, make_array((3,), np.int32))


def test_alternating_between_versions_takes_linear_code():
    def chase(a):
        old = new = jnp.cumsum(a.ravel()) % ROWS
        for i in range(32):
            new = new.at[new[i]].set(old[new[i + 1]])
        return new

    array = make_array(dtype=np.int32)
    assert_as_on_xla(chase, array)
    assert jax.jit(chase).lower(array).compile().as_text().count("scatter") < 32 * 12


def random_step(random, depth, i, state):
    """Gives three arrays, each one of the old ones, an update of one, or a new one."""
    pick = lambda: state[random.integers(3)]  # noqa: E731
    kind = random.integers(5 if depth else 2)
    if kind < 2:
        makers = [
            lambda a: a,
            lambda a: set_row(a, i),
            lambda a: update_slice(a, i),
            lambda a: a[::-1] + pick(),
        ]
        return tuple(makers[random.integers(4)](a if random.random() < 0.7 else pick()) for a in state)
    inner = lambda state, i=i: random_step(random, depth - 1, i, state)  # noqa: E731
    selector = pick()[i, 0] + i
    if kind == 2:
        return tuple(jnp.where(selector % 2, *pair) for pair in zip(inner(state), state, strict=True))
    if kind == 3:
        return lax.fori_loop(0, 2, lambda j, state: inner(state, i + j), state)
    new = lax.switch(selector % 3, [lambda: inner(state), lambda: inner(inner(state)), lambda: state])
    return new[0], new[1], new[2] + pick() if random.random() < 0.3 else new[2]


@pytest.mark.parametrize("seed", range(8))
def test_random_branches_keep_the_values_that_they_need(seed):
    def program(*state):
        random = np.random.default_rng(seed)
        state = lax.fori_loop(0, 7, lambda i, state: random_step(random, 3, i, state), state)
        return random_step(random, 2, state[0][0, 0] % 9, state)

    assert_as_on_xla(
        program,
        *np.random.default_rng(seed).integers(99, size=(3, 40 + 3000 * (seed % 2), 4), dtype=np.int32),
    )


def test_small_colliding_updates_are_summed_before_a_step_of_descent():
    step = jax.jit(lambda w, rows, g: w - 0.5 * jnp.zeros_like(w).at[rows].add(g))
    w = step(np.ones(1_000_000, np.float32), np.zeros(1000, np.int32), np.full(1000, 2e-8, np.float32))
    np.testing.assert_allclose(w[:2], [1 - 1e-5, 1], rtol=2e-7)


@runs_once
def test_a_loops_state_may_choose_a_branch(trivet):
    """JAX would clamp the index first."""
    program = """func.func @main(%first: tensor<i32>) -> tensor<i32> {
      %zero = stablehlo.constant dense<0> : tensor<i32>
      %one = stablehlo.constant dense<1> : tensor<i32>
      %five = stablehlo.constant dense<5> : tensor<i32>
      %last:2 = stablehlo.while(%i = %zero, %state = %first) : tensor<i32>, tensor<i32> cond {
        %goes_on = stablehlo.compare LT, %i, %five : (tensor<i32>, tensor<i32>) -> tensor<i1>
        stablehlo.return %goes_on : tensor<i1>
      } do {
        %chosen = "stablehlo.case"(%state) ({
          %five_or_more = stablehlo.while(%k = %i) : tensor<i32> cond {
            %is_less = stablehlo.compare LT, %k, %five : (tensor<i32>, tensor<i32>) -> tensor<i1>
            stablehlo.return %is_less : tensor<i1>
          } do {
            %more = stablehlo.add %k, %one : tensor<i32>
            stablehlo.return %more : tensor<i32>
          }
          stablehlo.return %five_or_more : tensor<i32>
        }, {
          stablehlo.return %zero : tensor<i32>
        }) : (tensor<i32>) -> tensor<i32>
        %next = stablehlo.add %i, %one : tensor<i32>
        stablehlo.return %next, %chosen : tensor<i32>, tensor<i32>
      }
      return %last#1 : tensor<i32>
    }"""
    assert [trivet("run", "-", f"i32={first}", stdin=program).stdout for first in (0, 1)] == [
        "i32=5\n",
        "i32=0\n",
    ]


@runs_once
def test_blocks_at_an_arithmetic_shift_of_unsigned_numbers_overlap():
    """The shift repeats the top bit, so the last 64 blocks are all clamped to the array's end."""

    def fill(i, y):
        row = lax.shift_right_arithmetic((i * 2).astype(np.uint8), np.uint8(1)).astype(np.int32)
        return lax.dynamic_update_slice(y, jnp.full((1, 512), i), (row, 0))

    expected = np.where(np.arange(128) < 64, np.arange(128), -1)
    expected[-1] = 127
    got = jax.jit(lambda: lax.fori_loop(0, 128, fill, jnp.full((128, 512), -1)))()
    assert_array_equal(got, np.broadcast_to(expected[:, None], got.shape))
