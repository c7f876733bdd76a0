"""What each process of test_jobs.py's jobs does: `job_scenarios.py SCENARIO COORDINATOR [ARGUMENT...]`."""

import ctypes
import os
import signal
import sys
import time
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import Mesh, NamedSharding, make_single_device_sharding
from jax.sharding import PartitionSpec as P

sys.path.insert(0, str(Path(__file__).resolve().parents[3]))
sys.path.insert(0, str(Path(__file__).parents[1]))
sys.path.insert(0, str(Path(__file__).parents[1] / "spmd"))
from samples import train_sharded

RANK = int(os.environ.get("OMPI_COMM_WORLD_RANK") or os.environ.get("PMI_RANK") or os.environ["TEST_RANK"])
COUNT = int(os.environ.get("OMPI_COMM_WORLD_SIZE") or os.environ["PMI_SIZE"])


def join(coordinator, process=RANK):
    jax.distributed.initialize(
        coordinator,
        COUNT,
        process,
        cluster_detection_method="deactivate",
        coordinator_bind_address=coordinator,
    )


def on_each(function, rows, devices=None):
    """Gives each device one of the rows, and returns this process's results by their rows."""
    mesh = Mesh(devices or jax.devices(), ("i",))
    mapped = jax.shard_map(
        lambda *own: function(*(x[0] for x in own))[None],
        mesh=mesh,
        in_specs=P("i"),
        out_specs=P("i"),
        check_vma=False,
    )
    arrays = [train_sharded.place(array, NamedSharding(mesh, P("i"))) for array in rows]
    return {
        part.index[0].start: np.asarray(part.data)[0] for part in jax.jit(mapped)(*arrays).addressable_shards
    }


def check(function, rows, expected, devices=None):
    for row, result in on_each(function, rows, devices).items():
        np.testing.assert_array_equal(result, expected[row])


def check_ragged(n, devices):
    random = np.random.default_rng(1)
    rows = random.integers(100, size=(n, 3 * n, 2), dtype=np.int32)
    sizes = random.integers(4, size=(n, n), dtype=np.int32)
    starts = np.tile(3 * np.arange(n, dtype=np.int32), (n, 1))
    expected = np.full_like(rows, -1)
    for sender, receiver in np.ndindex(n, n):
        size = sizes[sender, receiver]
        expected[receiver, 3 * sender :][:size] = rows[sender, 3 * receiver :][:size]
    arrays = [rows, np.full_like(rows, -1), starts, sizes, starts.T, sizes.T]
    check(partial(lax.ragged_all_to_all, axis_name="i"), arrays, expected, devices)


def overlapping(x):
    """Work between each collective and its use, in a loop whose state trades memory."""

    def body(_, state):
        a, b = state
        total = lax.psum(a, "i") % 7
        return jnp.sort(b, axis=0)[::-1] + total, jnp.cumsum(a, axis=1) % 5

    return sum(lax.fori_loop(0, 3, body, (x, x + 1)))


def check_random_programs():
    import random_programs
    from test_random_shardings import RandomSharder

    for seed in range(*map(int, os.environ.get("JOB_SEEDS", "0:4").split(":"))):
        sharder = RandomSharder(seed, jax.device_count())
        function, data = random_programs.make(seed, sharder)
        got = jax.jit(function)(train_sharded.place(data, sharder.sharding(data.shape, must_divide=True)))
        for ours, whole in zip(got, jax.jit(random_programs.make(seed)[0])(data), strict=True):
            for shard in ours.addressable_shards:
                expected = np.asarray(whole, np.float64)[shard.index]
                np.testing.assert_array_equal(np.asarray(shard.data, np.float64), expected, f"seed {seed}")


def check_transfers():
    def on(devices, *spec, **options):
        return NamedSharding(Mesh(devices, ("i",)), P(*spec), **options)

    def check_put(x, source, target, **options):
        sent = jax.device_put(x, source)
        moved = jax.device_put(sent, target, **options)
        assert moved.sharding == target and moved.dtype == x.dtype
        assert {shard.device for shard in moved.addressable_shards} == target.addressable_devices
        for shard in moved.addressable_shards:
            np.testing.assert_array_equal(shard.data, x[shard.index])
        return sent

    first, last = (jax.local_devices(process) for process in (0, COUNT - 1))
    x = np.arange(24, dtype=np.float32).reshape(4, 6)
    check_put(x, on(first, "i"), on(last[::-1], "i"))
    check_put(np.array(True), make_single_device_sharding(last[1]), make_single_device_sharding(first[0]))
    # One shard stays in its process, and its device also receives the other.
    check_put(x, on([first[0], last[0]], "i"), on(first[::-1], "i"))
    on_host = {"memory_kind": "pinned_host"}
    sent = check_put(x, on(last, None, "i", **on_host), on(first, None, "i", **on_host), donate=True)
    assert sent.is_deleted()


def collectives(coordinator):
    join(coordinator, COUNT - 1 - RANK)
    local = jax.local_devices()
    n = COUNT * len(local)
    assert [(d.id, d.process_index) for d in jax.devices()] == [(i, i // len(local)) for i in range(n)]
    assert [d.process_index for d in local] == [COUNT - 1 - RANK] * len(local)
    assert jnp.arange(3).devices() == {local[0]}

    devices = jax.devices()[::2] + jax.devices()[1::2]
    x = np.random.default_rng(0).integers(1, 9, size=(n, n, 20001)).astype(np.float32)
    total, chain = x.sum(0), [(i, i + 1) for i in range(n - 1)]
    halves = [list(range(n // 2)), list(range(n // 2, n))]
    a, b = x, x + 1
    for _ in range(3):
        a, b = np.sort(b, axis=1)[:, ::-1] + a.sum(0) % 7, np.cumsum(a, axis=2) % 5
    for function, expected in [
        (lambda x: lax.psum(x, "i") + lax.pmax(x, "i"), [total + x.max(0)] * n),
        (lambda x: sum(lax.psum((x[0, :5], x[1, :5]), "i")), [total[0, :5] + total[1, :5]] * n),
        (lambda x: lax.psum(x.astype(jnp.bfloat16), "i").astype(x.dtype), [total] * n),
        (
            lambda x: lax.psum(x, "i", axis_index_groups=halves),
            [x[half].sum(0) for half in halves for _ in half],
        ),
        (lambda x: lax.psum_scatter(x, "i"), total),
        (lambda x: lax.all_gather(x, "i", axis=1), [x.swapaxes(0, 1)] * n),
        (lambda x: lax.all_to_all(x, "i", 0, 0), x.swapaxes(0, 1)),
        (lambda x: lax.ppermute(x, "i", chain), [0 * total, *x[:-1]]),
        (overlapping, a + b),
    ]:
        check(function, [x], expected, devices)
    check_ragged(n, devices)
    check_transfers()

    noise = np.random.default_rng(2).normal(size=(n, 50000)).astype(np.float32)
    for copies in on_each(lambda x: lax.all_gather(lax.psum(x, "i"), "i"), [noise]).values():
        assert (copies == copies[0]).all()
        np.testing.assert_allclose(copies[0], noise.sum(0), atol=1e-5)
    if n == 4 and local[0].backend == "cpu":
        check_random_programs()
    print("all is well")


def add_ranks():
    check(lambda x: lax.psum(x, "i"), [np.arange(COUNT)], [sum(range(COUNT))] * COUNT)


def beside_mpi4py(coordinator, first):
    join(coordinator)
    if first == "trivet":
        add_ranks()
    from mpi4py import MPI

    for _ in range(2):
        assert MPI.COMM_WORLD.allreduce(1) == COUNT
        add_ranks()
    print("all is well")


def another_program(coordinator):
    join(coordinator)
    # The place in the source is no part of a program.
    if RANK == 0:
        check(lambda x: lax.pmax(x, "i"), [np.arange(COUNT)], [COUNT - 1] * COUNT)
    else:
        check(lambda y: lax.pmax(y, "i"), [np.arange(COUNT)], [COUNT - 1] * COUNT)
    print("agreed so far", flush=True)
    on_each(lambda x: lax.psum(x * (3 if RANK == 1 else 2), "i"), [np.arange(COUNT)])


def exception(coordinator):
    join(coordinator)
    add_ranks()
    if RANK == 1:
        raise KeyError("a mistake")
    add_ranks()


def slow_and_then_gone(coordinator):
    """Each process has two devices, and each device a partner in the other."""
    join(coordinator)
    pairs = [[0, 2], [1, 3]]

    def pause(index):
        time.sleep(5 if index in (0, 3) else 0)
        return index

    def add_late(_):
        index = lax.axis_index("i")
        return lax.psum(jax.pure_callback(pause, index, index), "i", axis_index_groups=pairs)

    # Both processes wait for each other, but a device of each is still at work.
    check(add_late, [np.arange(4)], [2, 4, 2, 4])
    print("waited", flush=True)
    if RANK == 0:
        on_each(lambda x: lax.psum(x, "i"), [np.arange(4)])


def absent(coordinator):
    join(coordinator)
    if RANK == 1:
        signal.pause()
    jax.devices()


def only_join(coordinator):
    join(coordinator)
    print(f"{jax.device_count()} devices", flush=True)
    add_ranks()


def train(coordinator, *arguments):
    sys.argv = ["train_sharded.py", "--coordinator", coordinator, *arguments]
    train_sharded.main()


def train_until_signal(coordinator, name, *arguments):
    """Rank 1 signals itself just after it has submitted its sixth step."""
    make_step = train_sharded.make_step

    def make_fated_step(*settings):
        step, numbers = make_step(*settings), iter(range(1, 1000))

        def fated_step(*arrays):
            results = step(*arrays)
            is_due = next(numbers) == 6 and RANK == 1
            while is_due:
                os.kill(os.getpid(), signal.Signals[name])
            return results

        return fated_step

    train_sharded.make_step = make_fated_step
    train(coordinator, *arguments)


def train_in_namespace(coordinator, *arguments):
    """JAX's connections use the launcher's loopback. MPI starts afterwards, in this process's namespace."""
    initialize = jax.distributed.initialize

    def enter(namespace):
        assert ctypes.CDLL(None).setns(namespace.fileno(), 0) == 0

    def initialize_outside(*settings, **options):
        with open("/proc/self/ns/net") as own, open("/run/netns/launcher") as launcher:
            enter(launcher)
            initialize(*settings, **options)
            enter(own)

    jax.distributed.initialize = initialize_outside
    train(coordinator, *arguments)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
