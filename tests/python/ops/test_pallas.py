"""Pallas kernels, beside `interpret=True` on XLA:CPU, or beside NumPy where the interpreter falls short."""

import importlib
import re
import sys
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from conftest import ROOT, runs_once
from jax import lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu

from trivet.pallas import batching

sys.path.insert(0, str(ROOT))
kernels = importlib.import_module("bench.programs.pallas")

pytestmark = pytest.mark.newest_jax

Spec = pl.BlockSpec
needs_triton = pytest.mark.skipif(
    not importlib.util.find_spec("jax.experimental.pallas.triton"), reason="this JAX has no masks or atomics"
)


def numbers(*shape, seed=0):
    """Small whole numbers, so that sums are exact."""
    return np.random.default_rng(seed).integers(-8, 9, shape).astype(np.float32)


def shaped(*shape, dtype=np.float32):
    return jax.ShapeDtypeStruct(shape, dtype)


def assert_like_interpreter(function, *arguments, tolerance=0):
    actual = jax.jit(partial(function, interpret=False))(*arguments)
    with jax.default_device(jax.devices("cpu")[0]):
        expected = jax.jit(partial(function, interpret=True))(*arguments)
    for pair in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(*pair, rtol=0, atol=tolerance, strict=True)
        assert not np.isnan(pair[0]).all()


@pytest.fixture(params=["loops", "batches"])
def either_form(request, monkeypatch):
    """Forces each of the lowerings that the device and the kernel choose between."""
    choose = batching.choose_axes
    monkeypatch.setattr(
        batching, "choose_axes", lambda call, _: choose(call, False) * (request.param == "batches")
    )


def blockwise(kernel, block, index_map, grid, **settings):
    """Makes a function of one array, whose result has the same shape and blocks."""
    spec = Spec(block, index_map)
    return lambda x, interpret=False: pl.pallas_call(
        kernel, shaped(*x.shape), grid=grid, in_specs=[spec], out_specs=spec, interpret=interpret, **settings
    )(x)


def add_ids(x, y):
    y[...] = x[...] * 2 + pl.program_id(0) * pl.num_programs(1) + pl.program_id(1)


@pytest.mark.gpu_schedule
@pytest.mark.parametrize(("shape", "rows"), [((128, 192), 16), ((100, 150), 64)])
def test_tiled_matmul(shape, rows):
    a, b = numbers(shape[0], 128), numbers(128, shape[1], seed=1)
    np.testing.assert_array_equal(
        jax.jit(partial(kernels.tiled_matmul, rows=rows, columns=64, terms=32))(a, b), a @ b
    )


@pytest.mark.gpu_schedule
def test_softmax():
    assert_like_interpreter(partial(kernels.row_softmax, rows=8), numbers(203, 300), tolerance=1e-6)


@pytest.mark.gpu_schedule
def test_blocked_attention():
    operands = [numbers(3, 128, 16, seed=seed) / 4 for seed in range(3)]
    assert_like_interpreter(
        partial(kernels.blocked_attention, queries=32, keys=16), *operands, tolerance=1e-5
    )


BLOCKS = {
    "plain": ((32, 64), lambda i, j: (i, j), (8, 4)),
    "partial": ((48, 100), lambda i, j: (i, j), (6, 3)),
    "larger_than_array": ((300, 64), lambda i, j: (0, j), (1, 4)),
    "squeezed": ((None, 128), lambda i, j: (i, j), (256, 2)),
    "permuted": ((32, 64), lambda i, j: ((3 * i + j) % 8, 3 - j), (8, 4)),
    "negative": ((48, 64), lambda i, j: (i - 2, -1 - j), (6, 4)),
    "some_unwritten": ((32, 64), lambda i, j: (2 * i, j), (4, 3)),
    "revisited": ((32, 128), lambda i, j: ((i + j) // 2, j % 2), (8, 8)),
    "overlapping": ((pl.Element(64), 64), lambda i, j: (32 * i, j), (7, 4)),
    "padded": ((pl.Element(40, (8, 24)), pl.Element(100)), lambda i, j: (40 * i, 80 * j), (7, 3)),
}


@runs_once
@pytest.mark.parametrize("name", BLOCKS)
def test_blocks(name):
    assert_like_interpreter(blockwise(add_ids, *BLOCKS[name]), numbers(256, 256))


@runs_once
@pytest.mark.parametrize(
    "index_map",
    [lambda i, j: (i, 0), lambda i, j: (j, 0), lambda i, j: ((i + j) % 6, 0), lambda i, j: (0, 0)],
)
def test_steps_that_share_a_block_keep_their_order(index_map):
    def run(x, first, interpret):
        return pl.pallas_call(
            lambda x, _, y: y.set((y[...] * 3 + x[...]) % 101),
            shaped(*first.shape),
            grid=(6, 6),
            in_specs=[Spec((16, 512), lambda i, j: (i, j)), Spec(memory_space=pl.ANY)],
            out_specs=Spec((16, 512), index_map),
            input_output_aliases={1: 0},
            interpret=interpret,
        )(x, first)

    assert_like_interpreter(run, numbers(96, 3072), numbers(96, 512, seed=1))


@runs_once
@pytest.mark.parametrize("restarts", ["each row", "once", "in part"])
@pytest.mark.usefixtures("either_form")
def test_scratch_carries_what_it_must(restarts):
    def kernel(x, y, total):
        @pl.when((pl.program_id(1) == 0) & ((pl.program_id(0) == 0) | (restarts == "each row")))
        def _():
            total[...] = jnp.zeros(total.shape)

        @pl.when((pl.program_id(1) == 0) & (restarts == "in part"))
        def _():
            total[:8] = jnp.zeros((8, 256))

        total[...] += x[...]
        y[...] = total[...]

    scratch = [pltpu.VMEM((16, 256), np.float32)]
    assert_like_interpreter(
        blockwise(kernel, (16, 256), lambda i, j: (i, j), (8, 4), scratch_shapes=scratch), numbers(128, 1024)
    )


def slices_in_a_loop(x, y):
    @pl.loop(0, 4)
    def _(i):
        rows = pl.ds(pl.program_id(0) * 16 + i * 4, 4)
        y[rows, :] = x[rows, :] + i


def index_arrays(x, y):
    rows = pl.program_id(0) * 16 + jnp.arange(16)
    y[rows] = x[127 - rows]
    y[rows[0], jnp.arange(0, 64, 2)] = x[3, pl.ds(pl.program_id(0), 32, stride=3)]


def views_and_scopes(x, y):
    def swap_halves(spare):
        part = y.at[pl.ds(pl.program_id(0) * 16, 16)]
        part[...] = x[:16]
        spare[...] = part.at[:8][...]
        part[:8], part[8:] = part[8:], spare[...]
        jax.ref.addupdate(part, (-1, slice(None, None, 2)), jnp.ones(128))

    pl.run_scoped(swap_halves, pltpu.VMEM((8, 256), np.float32))


@runs_once
@pytest.mark.parametrize("kernel", [slices_in_a_loop, index_arrays, views_and_scopes])
def test_kernels_that_index_whole_arrays(kernel):
    x = numbers(128, 256)
    rows, ids = np.arange(128)[:, None], np.arange(8)
    if kernel is slices_in_a_loop:
        expected = x + rows // 4 % 4
    elif kernel is index_arrays:
        expected = x[::-1].copy()
        expected[::16, :64:2] = x[3, ids[:, None] + 3 * np.arange(32)]
    else:
        expected = np.tile(np.roll(x[:16], 8, 0), (8, 1))
        expected[15::16, ::2] += 1
    np.testing.assert_array_equal(pl.pallas_call(kernel, shaped(128, 256), grid=(8,))(x), expected)


# Keys from a program id, a loop's counter and `arange`, and whether each becomes slices.
INDEX_ARRAYS = {
    "rows": (lambda i, k, r: (i * 6 + k * 3 + r(3),), True),
    "transposed": (lambda i, k, r: (r(4)[None] + 4 * i, 2, (2 * r(3) + k)[:, None]), True),
    "between slices": (lambda i, k, r: (slice(1, 4), 6 - 3 * i + r(3), pl.ds(k, 5, 2)), True),
    "apart": (lambda i, k, r: (i + r(2)[:, None, None], slice(None), k + r(3)), True),
    "past the end": (lambda i, k, r: (r(7)[:, None] * 2 + i * 11, slice(2, 5), r(5) + 8 * k), True),
    "longer than the ref": (lambda i, k, r: (slice(None), r(16) + k), True),
    "negative": (lambda i, k, r: (i * 4 + r(4) - k,), False),
    "falling": (lambda i, k, r: (19 - i - r(4),), False),
    "diagonal": (lambda i, k, r: (i + r(4), k + r(4)), False),
}


@runs_once
@pytest.mark.parametrize("name", INDEX_ARRAYS)
def test_index_arrays_that_are_progressions_are_slices(name):
    make_key, is_sliced = INDEX_ARRAYS[name]

    def kernel(x, y):
        i = pl.program_id(0)

        @pl.when(i == 0)
        def _():
            y[...] = jnp.zeros(y.shape)

        @pl.loop(0, 2)
        def _(k):
            key = make_key(i, k, jnp.arange)
            picked = x[key]
            y[key] = y[key] + picked.sum() + picked * jnp.arange(picked.size).reshape(picked.shape)

    x = numbers(20, 9, 12)
    expected = np.zeros((40, 20, 20), np.float32)  # with room for the writes that are dropped
    for i, k in np.ndindex(3, 2):
        key = make_key(i, k, np.arange)
        key = [
            slice(a.start, a.start + a.size * a.stride, a.stride) if isinstance(a, pl.Slice) else a
            for a in key
        ]
        key += [slice(None)] * (3 - len(key))
        key = [a % n if np.ndim(a) and a.min() < 0 else a for a, n in zip(key, x.shape, strict=True)]
        key = tuple(
            slice(*a.indices(n)) if isinstance(a, slice) else a for a, n in zip(key, x.shape, strict=True)
        )
        picked = np.pad(x, [(0, 20), (0, 11), (0, 8)], "edge")[key]
        expected[key] += picked.sum() + picked * np.arange(picked.size).reshape(picked.shape)
    function = jax.jit(pl.pallas_call(kernel, shaped(*x.shape), grid=(3,)))
    np.testing.assert_array_equal(function(x), expected[:20, :9, :12])
    scatters_into_whole = "}) : (tensor<20x9x12xf32>" in function.lower(x).as_text()
    assert scatters_into_whole != is_sliced


@runs_once
@pytest.mark.usefixtures("either_form")
def test_a_ref_may_stand_for_an_index_array():
    def kernel(x, rows, y):
        y[...] = x[rows]

    x, rows = numbers(32, 5), np.random.default_rng(0).permutation(32).astype(np.int32)
    specs = {"in_specs": [Spec(), Spec((8,), lambda i: (i,))], "out_specs": Spec((8, 5), lambda i: (i, 0))}
    actual = pl.pallas_call(kernel, shaped(32, 5), grid=(4,), **specs)(x, rows)
    np.testing.assert_array_equal(actual, x[rows])


@runs_once
def test_the_counter_of_a_loop_with_no_known_end_starts_a_progression():
    def kernel(x, y):
        def add_row(k, total):
            return total + x[k * 8 + jnp.arange(8)]

        y[...] = lax.fori_loop(0, pl.program_id(0) + 1, add_row, jnp.zeros(8))

    x = numbers(32)
    function = jax.jit(pl.pallas_call(kernel, shaped(32), grid=(4,), out_specs=Spec((8,), lambda i: (i,))))
    np.testing.assert_array_equal(function(x), x.reshape(4, 8).cumsum(0).ravel())
    assert "stablehlo.gather" not in function.lower(x).as_text()


@runs_once
@pytest.mark.usefixtures("either_form")
def test_control_flow_sees_program_ids_and_refs():
    def kernel(x, y):
        def step(i):
            y[i] = x[i] + pl.program_id(0)
            return i + 1

        y[...] = jnp.zeros(y.shape)
        count = lax.while_loop(lambda i: i < pl.program_id(0), step, 0)
        lax.switch(
            count % 3, [lambda: y.set(-y[...]), lambda: None, lambda: y.set(y[...] + lax.axis_index("i"))]
        )

    x = numbers(32, 5)
    ids = np.arange(32)[:, None] // 8
    filled = np.where(np.arange(32)[:, None] % 8 < ids, x + ids, 0)
    actual = blockwise(kernel, (8, 5), lambda i: (i, 0), (("i", 4),))(x)
    np.testing.assert_array_equal(actual, np.choose(ids % 3, [-filled, filled, filled + ids]))


@runs_once
@pytest.mark.usefixtures("either_form")
def test_scalar_prefetch_and_a_dynamic_grid():
    def run(order, count, x, interpret):
        spec = pltpu.PrefetchScalarGridSpec(
            1,
            grid=(2, count),
            in_specs=[Spec((8, 64), lambda j, i, order: (order[i], j)), Spec(memory_space=pl.ANY)],
            out_specs=Spec((8, 64), lambda j, i, order: (order[i] // 2, j)),
        )

        def kernel(order, x, _, y):
            y[...] += x[...] * order[pl.program_id(1)] + pl.num_programs(1)

        return pl.pallas_call(
            kernel, shaped(*x.shape), grid_spec=spec, input_output_aliases={2: 0}, interpret=interpret
        )(order, x, -x)

    def run_each(order, counts, x, interpret):
        return lax.map(lambda count: run(order, count, x, interpret), counts)

    assert_like_interpreter(run_each, np.int32([5, 4, 0, 3, 5]), np.int32([0, 3, 5]), numbers(48, 128))


@runs_once
def test_vmap_and_derivatives():
    def square(x, y):
        y[...] = x[...] ** 2

    def run(x, interpret):
        squared = partial(blockwise(square, (8, 16), lambda i: (i, 0), (4,)), interpret=interpret)
        custom = jax.custom_vjp(squared)
        custom.defvjp(lambda x: (squared(x), x), lambda x, dy: (squared(x + dy),))
        ids = partial(blockwise(add_ids, (8, 8), lambda i, j: (i, j), (4, 2)), interpret=interpret)
        return (
            jax.vmap(ids, 2)(x.transpose(1, 2, 0)),
            jax.vmap(jax.grad(lambda x: custom(x).sum()))(x),
            jax.jvp(squared, (x[0],), (x[1],)),
        )

    assert_like_interpreter(run, numbers(3, 32, 16))


@runs_once
@needs_triton
@pytest.mark.parametrize("has_index_arrays", [False, True])
def test_masked_accesses_may_pass_the_end(has_index_arrays):
    from jax.experimental.pallas import triton

    def kernel(x, y):
        places = pl.program_id(0) * 64 + jnp.arange(64)
        window = places if has_index_arrays else pl.ds(pl.program_id(0) * 64, 64)
        part = triton.load(x.at[window], mask=places < 200, other=1)
        triton.store(y.at[window], part + part.sum(), mask=places < 199)

    def run(x, interpret):
        return pl.pallas_call(kernel, shaped(200), grid=(4,), interpret=interpret)(x)

    assert_like_interpreter(run, numbers(200))


@runs_once
@pytest.mark.parametrize(
    ("name", "is_aliased"), [("plain", True), ("partial", False), ("partial", True), ("permuted", False)]
)
def test_independent_steps_are_tasks_that_work_in_place(plan_of, monkeypatch, name, is_aliased):
    monkeypatch.setattr(batching, "choose_axes", lambda *_: [])
    block, index_map, grid = BLOCKS[name]
    function = blockwise(
        add_ids,
        [4 * size for size in block],
        index_map,
        grid,
        input_output_aliases={0: 0} if is_aliased else {},
    )
    x = numbers(1024, 1024)
    plan, steps = plan_of(function, x, donate_argnums=(0,) * is_aliased)
    assert f"instructions, {np.prod(grid)} tasks" in plan and "repeat" not in steps
    assert int(re.search(r"temporaries (\d+)", plan)[1]) < 1024 and "kernels: 2" in plan
    assert_like_interpreter(function, x)


@runs_once
@pytest.mark.parametrize(("step", "is_parallel"), [(64, True), (63, False)])
def test_blocks_that_share_one_row_are_not_tasks(plan_of, step, is_parallel):
    function = blockwise(add_ids, (pl.Element(64), 1024), lambda i, j: (step * i, j), (16, 1))
    plan, _ = plan_of(function, numbers(1024, 1024))
    assert bool(re.search(r"loop: \d+ instructions, 16 tasks", plan)) == is_parallel


@runs_once
def test_slices_at_program_ids_are_tasks(plan_of):
    plan, steps = plan_of(
        pl.pallas_call(slices_in_a_loop, shaped(1024, 1024), grid=(64,)), numbers(1024, 1024)
    )
    assert "instructions, 64 tasks" in plan and "repeat" not in steps


@runs_once
def test_a_kernel_without_loops_or_matmuls_becomes_a_plain_program(plan_of):
    plan, steps = plan_of(kernels.row_softmax, numbers(512, 256))
    assert "kernels: 1" in plan and "tiled_fusion" in steps


@runs_once
def test_prints_come_in_order_and_only_from_steps_that_reach_them(capsys):
    def kernel(x, y):
        y[...] = x[...]
        pl.when(pl.program_id(0) != 1)(lambda: jax.debug.print("{}", x))

    copy = blockwise(kernel, (1,), lambda i: (i,), (3,))
    jax.jit(lambda x: copy(copy(x) * 2))(np.float32([1, 2, 3])).block_until_ready()
    jax.effects_barrier()
    assert capsys.readouterr().out.split() == ["[1.]", "[3.]", "[2.]", "[6.]"]


@runs_once
def test_an_operation_that_vmap_lacks_stays_in_a_loop():
    roll = blockwise(lambda x, y: y.set(pltpu.roll(x[...], 1, 1)), (8, 16), lambda i: (i, 0), (4,))
    np.testing.assert_array_equal(roll(numbers(32, 16)), np.roll(numbers(32, 16), 1, 1))


def copy_by_dma(x, y, done):
    pltpu.make_async_copy(x, y, done).start()


def signal(x, y, done):
    pl.when(x[0] > 0)(lambda: pl.semaphore_signal(done))


def seed(x, y, done):
    pltpu.prng_seed(1)


@runs_once
@pytest.mark.parametrize(
    ("kernel", "name"), [(copy_by_dma, "dma_start"), (signal, "semaphore_signal"), (seed, "prng_seed")]
)
def test_what_only_a_tpu_has_is_refused(kernel, name):
    semaphore = pltpu.SemaphoreType.DMA if kernel is copy_by_dma else pltpu.SemaphoreType.REGULAR
    with pytest.raises(
        NotImplementedError, match=rf"test_pallas.py:{kernel.__code__.co_firstlineno + 1}:.* {name}: "
    ):
        pl.pallas_call(kernel, shaped(8), scratch_shapes=[semaphore])(numbers(8))


@runs_once
@needs_triton
def test_atomics_are_refused():
    from jax.experimental.pallas import triton

    def kernel(x, y):
        triton.atomic_add(y, (), x[...])

    with pytest.raises(NotImplementedError, match=r"test_pallas.py:\d+.* atomic_rmw: "):
        pl.pallas_call(kernel, shaped(8))(numbers(8))


@runs_once
def test_a_mesh_of_cores_is_refused():
    if hasattr(pltpu, "create_tensorcore_mesh"):
        mesh = pltpu.create_tensorcore_mesh("core", num_cores=2)
    else:
        mesh = pltpu.TensorCoreMesh(axis_name="core", num_cores=2)
    with pytest.raises(NotImplementedError, match=r"test_pallas.py:\d+: TensorCoreMesh: "):
        pl.kernel(lambda x, y: y.set(x[...]), shaped(8), mesh=mesh)(numbers(8))


SCRIPT = """
import sys, jax
assert jax.numpy.arange(3).sum() == 3 and jax.default_backend() == "cpu"
assert not [name for name in sys.modules if name.startswith(("trivet.pallas", "jax._src.pallas.pallas_call"))]
from jax.experimental import pallas as pl
x = jax.numpy.arange(8)
assert pl.pallas_call(lambda x, y: y.set(x[...] + 1), jax.ShapeDtypeStruct((8,), x.dtype))(x).sum() == 36
"""


@runs_once
def test_in_the_place_of_the_cpu_with_a_lazy_import(run):
    run(sys.executable, "-c", SCRIPT, JAX_PLATFORMS="cpu", TRIVET_REPLACE_BACKEND="cpu")
