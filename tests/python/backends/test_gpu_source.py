"""The OpenCL C that GPUs get: restrict, register caps, sub-groups, f16 conversions and FMA."""

import inspect
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from conftest import runs_once
from stand_in import H100

WITHOUT_FMA = H100 | dict(fp_config=6)  # CL_FP_INF_NAN and CL_FP_ROUND_TO_NEAREST
MATRIX = jax.ShapeDtypeStruct((1024, 1024), np.float32)


@pytest.fixture
def explain(trivet):
    def explain_for(profile, function, *arguments, **options):
        text = jax.jit(function, **options).lower(*arguments).as_text()
        words = ["--devices=opencl", f"--option=opencl_schedule={profile}", "--code", "-"]
        return trivet("explain", *words, stdin=text).stdout

    return explain_for


def restricted_places(explanation):
    """For each launch, the places that it reads through restrict pointers."""
    entries = re.findall(r"^__kernel void .*", explanation, re.MULTILINE)
    for kernel, reads in re.findall(r"^ +kernel(\d+) \w+: (.*) -> ", explanation, re.MULTILINE):
        numbers = re.findall(r"restrict buffer(\d+)", entries[int(kernel)])
        yield [reads.split()[int(number)] for number in numbers]


@runs_once
def test_an_input_is_restrict_unless_an_output_overwrites_it(explain):
    [places] = restricted_places(explain("h100", jnp.add, MATRIX, MATRIX))
    assert places == ["parameter0", "parameter1"]
    [places] = restricted_places(explain("h100", jnp.add, MATRIX, MATRIX, donate_argnums=0))
    assert places == ["parameter1"]


@runs_once
def test_a_kernel_that_one_launch_runs_in_place_is_not_restrict_for_the_others(explain):
    large = jax.ShapeDtypeStruct((4096, 4096), np.float32)
    explanation = explain("h100", lambda a, b, c, d: (a * b, c * d), *[large] * 4, donate_argnums=0)
    assert "kernels: 1\n" in explanation
    assert sorted(restricted_places(explanation)) == [["parameter1"], ["parameter3"]]


@runs_once
def test_only_kernels_with_register_tiles_are_capped(explain):
    def kernels(profile):
        return explain(profile, lambda x: jnp.cumsum(x @ x, axis=1), MATRIX).split("\n-- kernel ")[1:]

    matmul, scan = kernels("h100")
    assert "-cl-nv-maxrregcount=128" in matmul and "reqd_work_group_size" not in matmul
    assert "-cl-nv" not in scan and "reqd_work_group_size" in scan
    matmul, _ = kernels("arc")
    assert "\nSUBGROUPS(8)" in matmul and "-cl-nv" not in matmul


@runs_once
def test_the_levels_of_a_long_sum_count_against_a_tiles_registers(explain):
    def accumulators(profile, k):
        a, b = (jax.ShapeDtypeStruct(shape, np.float32) for shape in [(4096, k), (k, 4096)])
        code = explain(profile, lambda a, b: jnp.dot(a, b, precision="highest"), a, b)
        return 4 * len(re.findall(r"float4 v\d+ = fma\(", code))

    assert accumulators("h100", 512) == accumulators("radeon", 4096) == 64
    assert accumulators("h100", 4096) == 32


@runs_once
@pytest.mark.parametrize(
    ("extensions", "reason"),
    [
        ("cl_khr_fp64", "the driver has no extension for shuffles"),
        ("cl_amd_device_attribute_query", "the driver did not build or run a test of shuffles"),
    ],
)
def test_a_device_says_why_it_has_no_subgroups(stand_in, extensions, reason):
    listing = stand_in.trivet("devices", gpus=[H100 | dict(extensions=extensions)]).stdout
    assert f"subgroup_size: none, since {reason}\n" in listing


def check_f16_conversions():
    halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    wide = halves.astype(np.float32)
    finite = np.sort(wide[np.isfinite(wide)])
    ties = (finite[1:] + finite[:-1]) / 2
    extremes = np.float32([65519.996, 65520, -65520, 1e30, 1e-30])
    floats = np.concatenate([wide, ties, np.nextafter(ties, 1e9), np.nextafter(ties, -1e9), extremes])
    arguments = halves, floats, extremes
    convert = jax.jit(lambda a, b, c: (a.astype("f"), b.astype("e"), c.astype("e").astype("f")))
    for got, given in zip(convert(*arguments), arguments, strict=True):
        with np.errstate(over="ignore"):
            wanted = given.astype(np.float16).astype(got.dtype)
        got, is_number = np.asarray(got), ~np.isnan(wanted)
        assert np.isnan(got[~is_number]).all() and got[is_number].tobytes() == wanted[is_number].tobytes()


@pytest.mark.gpu_schedule
def test_every_f16_and_every_tie_converts_exactly():
    check_f16_conversions()


@runs_once
def test_a_makers_gpu_converts_f16_exactly_with_the_standard_functions(explain, stand_in):
    code = explain("h100", lambda x: x * x, jax.ShapeDtypeStruct((4096,), np.float16))
    assert re.search(r"; FROM_HALF\(.*; TO_HALF\(", code, re.DOTALL)
    stand_in.python(inspect.getsource(check_f16_conversions) + "check_f16_conversions()")


@runs_once
def test_a_device_without_fma_calls_it_only_where_one_rounding_matters(stand_in):
    def calls(function, gpu):
        text = jax.jit(function).lower(MATRIX).as_text()
        return stand_in.trivet("explain", "--code", "-", stdin=text, gpus=[gpu]).stdout.count("fma(v")

    def layer(x):
        return (x @ x) * x + 1

    assert calls(layer, WITHOUT_FMA) == 0 < calls(layer, H100)
    assert 0 < calls(jnp.exp, WITHOUT_FMA) <= calls(jnp.exp, H100) / 4
    script = """
        x = np.random.default_rng(0).uniform(0.01, 80, 1 << 16).astype("f")
        bounds = dict(exp=2, log=1.5, tanh=3, sin=1)
        for name, got in jax.jit(lambda x: {name: getattr(jnp, name)(x) for name in bounds})(x).items():
            wanted = getattr(np, name)(x.astype("d"))
            ulps = np.abs(np.asarray(got) - wanted) / np.spacing(np.abs(wanted).astype("f"))
            assert ulps.max() <= bounds[name], (name, ulps.max())
    """
    stand_in.python(script, gpus=[WITHOUT_FMA])


@pytest.mark.gpu_schedule
def test_a_launch_with_matmuls_and_shuffles():
    """A layer's two gradients share a launch. Intel's CPU driver would take minutes to vectorize it."""
    random = np.random.default_rng(0)
    x, y, dy = (random.integers(-4, 5, (128, n)).astype(np.float32) for n in (200, 96, 160))
    results = jax.jit(lambda x, y, dy: (x.T @ dy, y.T @ dy, dy.sum(0), y.sum(1)))(x, y, dy)
    for got, wanted in zip(results, (x.T @ dy, y.T @ dy, dy.sum(0), y.sum(1)), strict=True):
        np.testing.assert_array_equal(got, wanted)
