"""Collectives under shard_map, against NumPy. Each client is a further one, beside JAX's default."""

import functools
import os
import re

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
from conftest import runs_once
from jax import lax
from jax._src.lax import parallel
from jax._src.lib import xla_client
from jax.sharding import Mesh
from jax.sharding import PartitionSpec as P
from numeric_cases import needs_newest_jax

pytestmark = pytest.mark.newest_jax

ON_CPU = os.environ.get("TRIVET_DEVICES", "cpu") == "cpu"


@functools.cache
def mesh_of(devices):
    jax.devices()
    client = xla_client.make_c_api_client("trivet", {"devices": devices, "collective_timeout": "0.001"})
    return Mesh(np.array(client.devices()[::-1]), ("i",))


@pytest.fixture(params=["cpu:2", "cpu:3"] if ON_CPU else ["opencl:0*3", "cpu,opencl:0"])
def mesh(request):
    return mesh_of(request.param)


def mapped(mesh, function):
    """Takes and gives arrays whose first axis lists the devices' own."""

    def on_one(*blocks):
        return jax.tree.map(lambda result: result[None], function(*(block[0] for block in blocks)))

    return jax.jit(jax.shard_map(on_one, mesh=mesh, in_specs=P("i"), out_specs=P("i"), check_vma=False))


def numbers(mesh, *shape, dtype=np.float32):
    values = np.random.default_rng(0).integers(-4, 4, (2, mesh.size, *shape))
    return (values[0] + 1j * values[1] if np.dtype(dtype).kind == "c" else values[0]).astype(dtype)


def assert_all_have(result, expected):
    np.testing.assert_array_equal(result, np.broadcast_to(expected, result.shape))


# Parts in short runs, in long ones, and enough for each device to do its own share.
@pytest.mark.parametrize("shape", [(6, 6, 6), (6, 12, 192), (12, 30, 486)])
def test_parts_along_every_axis(mesh, shape):
    pairs = [(0, 0), (0, 2), (1, 2), (2, 1), (2, 0)]

    def function(x):
        return (
            [lax.all_gather(x, "i", axis=axis, tiled=True) for axis in range(3)],
            [lax.psum_scatter(x, "i", scatter_dimension=axis, tiled=True) for axis in range(3)],
            [lax.all_to_all(x, "i", split, joined, tiled=True) for split, joined in pairs],
            lax.psum(x.ravel()[1:], "i"),
            lax.ppermute(x, "i", [(i, i + 1) for i in range(mesh.size - 1)]),
        )

    x = numbers(mesh, *shape) + np.arange(np.prod(shape), dtype=np.float32).reshape(shape)
    gathered, scattered, swapped, total, shifted = mapped(mesh, function)(x)
    for axis in range(3):
        assert_all_have(gathered[axis], np.concatenate(x, axis))
        np.testing.assert_array_equal(scattered[axis], np.split(x.sum(0), mesh.size, axis))
    for result, (split, joined) in zip(swapped, pairs, strict=True):
        expected = [np.concatenate(part, joined) for part in np.split(x, mesh.size, split + 1)]
        np.testing.assert_array_equal(result, expected)
    assert_all_have(total, x.sum(0).ravel()[1:])
    np.testing.assert_array_equal(shifted, np.concatenate([0 * x[:1], x[:-1]]))


def test_every_kind_of_element(mesh):
    floats = [np.float16, ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float4_e2m1fn, np.complex64]
    arrays = [numbers(mesh, 6, 7, dtype=dtype) for dtype in [*floats, np.int8, np.uint32, ml_dtypes.int4]]

    def function(*blocks):
        return [(lax.psum(x, "i"), lax.all_gather(x, "i", axis=1, tiled=True)) for x in blocks]

    for x, (total, gathered) in zip(arrays, mapped(mesh, function)(*arrays), strict=True):
        exact = x.astype(
            np.complex64 if x.dtype.kind == "c" else np.float32 if x.dtype in floats else np.int64
        )
        assert_all_have(
            np.asarray(total).astype(exact.dtype), exact.sum(0).astype(x.dtype).astype(exact.dtype)
        )
        assert_all_have(np.asarray(gathered).astype(exact.dtype), np.concatenate(exact, 1))

    def extremes(x, flags):
        return lax.pmax(x, "i"), lax.pmin(x, "i"), lax.pmax(flags, "i"), lax.pmin(flags, "i")

    x = numbers(mesh, 50)
    x[1, :3] = np.nan
    expected = x.max(0), x.min(0), (x > 0).any(0), (x > 0).all(0)
    for result, wanted in zip(mapped(mesh, extremes)(x, x > 0), expected, strict=True):
        assert_all_have(result, wanted)


@pytest.mark.parametrize("size", [5, 100_003])
@pytest.mark.gpu_schedule
def test_sums_have_the_same_bits_everywhere_and_every_time(mesh, size):
    x = np.random.default_rng(1).standard_normal((mesh.size, size), np.float32)
    function = mapped(mesh, lambda x: lax.psum(x * 2, "i"))
    for _ in range(3):
        assert_all_have(function(x), functools.reduce(np.add, x * 2))


def test_ragged_all_to_all(mesh):
    n, random = mesh.size, np.random.default_rng(2)
    rows, start = numbers(mesh, 9, 5), np.full((n, 6 * n, 5), 99, np.float32)
    sizes, sources = random.integers(0, 4, (2, n, 2 * n), np.int32)
    targets = (6 * np.arange(n)[:, None] + 3 * (np.arange(2 * n) % 2)).astype(np.int32)
    received = sizes.reshape(n, n, 2).transpose(1, 0, 2).reshape(n, -1)
    expected = start.copy()
    for sender, entry in np.ndindex(n, 2 * n):
        source, target, size = (table[sender, entry] for table in (sources, targets, sizes))
        expected[entry // 2, target : target + size] = rows[sender, source : source + size]

    function = mapped(mesh, functools.partial(lax.ragged_all_to_all, axis_name="i"))
    np.testing.assert_array_equal(function(rows, start, sources, sizes, targets, received), expected)
    with pytest.raises(jax.errors.JaxRuntimeError, match="keep each slice within both arrays"):
        jax.block_until_ready(function(rows, start, sources + 9, sizes + 1, targets, received))


def test_collectives_in_a_loop_and_a_slow_device(mesh):
    """The timeout is a millisecond, and the first device computes for much longer than that."""

    def function(x):
        trips = jnp.where(lax.axis_index("i") == 0, 300_000, 0)
        x = x + lax.fori_loop(0, trips, lambda _, y: jnp.sin(y), x[0] * 0)
        ring = [(i, (i + 1) % mesh.size) for i in range(mesh.size)]
        return lax.fori_loop(0, 50, lambda _, y: lax.ppermute(y, "i", ring) + lax.psum(y[0], "i") % 2, x)

    expected = x = numbers(mesh, 4)
    for _ in range(50):
        expected = np.roll(expected, 1, 0) + expected[:, 0].sum() % 2
    np.testing.assert_array_equal(mapped(mesh, function)(x), expected)


def test_each_device_calls_back_and_an_error_ends_the_others(mesh):
    def check(x, index):
        if x[0] < 0 and index == 1:
            raise ValueError("out of coffee")
        return np.asarray(x) + np.float32(index)

    function = mapped(mesh, lambda x: lax.psum(jax.pure_callback(check, x, x, lax.axis_index("i")), "i"))
    x = np.ones((mesh.size, 2), np.float32)
    assert_all_have(function(x), mesh.size + sum(range(mesh.size)))
    missing = mesh.devices[1].id
    first = next(shard for shard in function(-x).addressable_shards if shard.device == mesh.devices[0])
    with pytest.raises(
        jax.errors.JaxRuntimeError, match=rf"(?s)test_collectives.py:\d+\) lacks device {missing}.*coffee"
    ):
        first.data.block_until_ready()


def test_a_callback_may_run_a_program_on_the_same_devices(mesh):
    total = mapped(mesh, lambda x: lax.psum(x, "i"))

    def nested(x):
        return np.asarray(total(np.tile(x, (mesh.size, 1))))[0]

    x = numbers(mesh, 2)
    assert_all_have(
        mapped(mesh, lambda x: lax.psum(jax.pure_callback(nested, x, x), "i"))(x), mesh.size * x.sum(0)
    )


def collectives_in(text):
    return re.findall(r"(\w+) \d+ among (\d+), (\d+) bytes moved", text)


@runs_once
def test_dead_equal_and_small_collectives_are_saved(trivet):
    mesh = mesh_of("cpu:2")

    def function(a, b, large):
        lax.all_gather(large, "i")
        first = lax.psum(a * 2, "i") + 1
        twice = lax.psum(large + 1, "i") * lax.psum(large + 1, "i")
        second = lax.psum(b, "i")
        alone = lax.psum(a, "i", axis_index_groups=[[0], [1]])
        return twice, lax.pmax(first, "i"), second, alone

    a, b, large = numbers(mesh, 4), numbers(mesh, 2, 3), numbers(mesh, 50_000)
    lowered = mapped(mesh, function).lower(a, b, large)
    found = collectives_in(trivet("explain", "-", stdin=lowered.as_text()).stdout)
    assert sorted(found) == [("all_reduce", "2", size) for size in ("16", "200000", "40")]
    compiled = lowered.compile()
    assert compiled.cost_analysis()["bytes moved"] == 200_056
    twice, first, second, alone = compiled(a, b, large)
    assert_all_have(twice, (large + 1).sum(0) ** 2)
    assert_all_have(first, 2 * a.sum(0) + 1)
    assert_all_have(second, b.sum(0))
    np.testing.assert_array_equal(alone, a)


@runs_once
def test_the_command_splits_and_joins_arrays(trivet):
    mesh = mesh_of("cpu:2")
    function = jax.shard_map(
        lambda x: x + lax.psum(x, "i"), mesh=mesh, in_specs=P(None, "i"), out_specs=P(None, "i")
    )
    placed = jax.device_put(np.zeros((2, 2), np.int32), jax.NamedSharding(mesh, P(None, "i")))
    text = jax.jit(function).lower(placed).as_text()
    command = "run", "-", "2x2xi32=1,2,3,4"
    assert re.findall(r"\d+", trivet(*command, "--devices", "cpu:2", stdin=text).stdout.split("=")[1]) == [
        "4",
        "5",
        "10",
        "11",
    ]
    assert "--devices cpu:2" in trivet(*command, stdin=text, status=1).stderr
    assert "median" in trivet("bench", "-", "2x2xi32=0", "--devices", "cpu:2", stdin=text).stdout


PRODUCT_OF_REPLICAS = """
module attributes {mhlo.num_replicas = 19 : i32} {
  func.func @main(%x: tensor<complex<f32>>) -> tensor<complex<f32>> {
    %id = stablehlo.replica_id : tensor<ui32>
    %k = stablehlo.convert %id : (tensor<ui32>) -> tensor<complex<f32>>
    %v = stablehlo.add %x, %k : tensor<complex<f32>>
    %y = "stablehlo.all_reduce"(%v) ({
      ^bb0(%a: tensor<complex<f32>>, %b: tensor<complex<f32>>):
        %p = stablehlo.multiply %a, %b : tensor<complex<f32>>
        stablehlo.return %p : tensor<complex<f32>>
    }) {replica_groups = dense<> : tensor<0x0xi64>} : (tensor<complex<f32>>) -> tensor<complex<f32>>
    return %y : tensor<complex<f32>>
  }
}"""


@runs_once
def test_a_reducer_without_a_fast_path_on_many_replicas(trivet):
    command = "run", "-", "complex<f32>=-9+1j"
    lines = trivet(*command, "--devices", "cpu:19", stdin=PRODUCT_OF_REPLICAS).stdout.splitlines()
    assert lines == 19 * lines[:1]
    assert complex(lines[0].split("=")[1]) == pytest.approx(np.prod(np.arange(19) - 9 + 1j), rel=1e-5)
    assert "written for 19 devices" in trivet(*command, stdin=PRODUCT_OF_REPLICAS, status=1).stderr


@runs_once
def test_a_gather_of_unknown_size_vanishes_on_one_device(trivet):
    program = """func.func @main(%x: tensor<2xi32>) -> tensor<?xi32> {
      %d = stablehlo.convert %x : (tensor<2xi32>) -> tensor<?xi32>
      %y = "stablehlo.all_gather"(%d) {all_gather_dim = 0 : i64, replica_groups = dense<> : tensor<0x0xi64>}
        : (tensor<?xi32>) -> tensor<?xi32>
      return %y : tensor<?xi32>
    }"""
    assert trivet("run", "-", "2xi32=5,6", stdin=program).stdout == "2xi32=[5, 6]\n"


def test_asynchronous_collectives(mesh):
    def function(x):
        started = [
            parallel.all_gather_start(x, "i", axis=1, tiled=True),
            parallel.psum_start(x, "i"),
            parallel.psum_scatter_start(x, "i", tiled=True),
            parallel.all_to_all_start(x, "i", 0, 1, tiled=True),
            parallel.ppermute_start(x, "i", [(0, 1)]),
        ]
        return [future.done()[None] for future in started]

    x = numbers(mesh, 6, 2)
    program = jax.shard_map(lambda x: function(x[0]), mesh=mesh, in_specs=P("i"), out_specs=P("i"))
    gathered, total, scattered, swapped, shifted = jax.jit(program)(x)
    assert_all_have(gathered, np.concatenate(x, 1))
    assert_all_have(total, x.sum(0))
    np.testing.assert_array_equal(scattered, np.split(x.sum(0), mesh.size))
    np.testing.assert_array_equal(swapped, [np.concatenate(part, 1) for part in np.split(x, mesh.size, 1)])
    np.testing.assert_array_equal(shifted, [x[0] * (i == 1) for i in range(mesh.size)])


def test_pbroadcast(mesh):
    x = numbers(mesh, 5)
    assert_all_have(mapped(mesh, lambda x: lax.pbroadcast(x, "i", 1))(x), x[1])


@needs_newest_jax
@pytest.mark.parametrize("dtype", [np.complex64, jnp.int4])
def test_pbroadcast_from_a_source_that_is_an_array(mesh, dtype):
    x = numbers(mesh, 5, 3, dtype=dtype)
    program = mapped(mesh, lambda x, source: lax.pbroadcast(x, "i", source))
    for source in range(mesh.size):
        assert_all_have(program(x, np.full(mesh.size, source, np.int32)), x[source])
