"""Which programs use a GPU's matrix engines, how they access memory, and their answers under imitation."""

import functools
import re
import sys

import engine_cases
import jax
import jax.numpy as jnp
import pytest
from conftest import runs_once
from engine_cases import BF16, F16, F32, I8, attend
from jax import lax

PROFILES = ["h100", "radeon", "instinct", "arc"]
ALGORITHMS = lax.DotAlgorithmPreset


def arrays(dtypes, shape=(256, 256)):
    return [jax.ShapeDtypeStruct(shape, dtype) for dtype in dtypes]


@pytest.fixture
def explain(trivet):
    def explain_for(profile, function, *arguments):
        words = ["--devices=opencl", f"--option=opencl_schedule={profile}", "--code", "-"]
        return trivet("explain", *words, stdin=jax.jit(function).lower(*arguments).as_text()).stdout

    return explain_for


def ptx_types(explanation):
    return set(re.findall(r"mma\.sync\.aligned\.\w+\.row\.col\.\w+\.(\w+)", explanation))


def dot(**options):
    return functools.partial(jnp.dot, **options)


def convolution(precision):
    return lambda x, w: lax.conv(
        x.reshape(4, 64, 16, 16), w.reshape(256, 64, 2, 2), (1, 1), "SAME", precision
    )


@runs_once
@pytest.mark.parametrize(
    ("function", "dtypes", "expected"),
    [
        (dot(precision="highest"), [BF16, BF16], {"bf16"}),
        (dot(preferred_element_type=jnp.int32), [I8, I8], {"s8"}),
        (dot(preferred_element_type=jnp.int32), [jnp.uint8, I8], set()),
        (dot(), [F16, I8], {"f16"}),
        (lambda a, b: lax.fori_loop(0, 9, lambda _, x: x @ b, a), [BF16, BF16], {"bf16"}),
        (dot(precision="highest"), [BF16, F32], set()),
        (dot(precision="high"), [F32, F32], {"tf32"}),
        (dot(precision=("default", "highest")), [F32, F32], set()),
        (dot(precision=ALGORITHMS.TF32_TF32_F32), [F32, F32], {"tf32"}),
        (dot(precision=ALGORITHMS.TF32_TF32_F32_X3), [F32, F32], set()),
        (dot(precision=ALGORITHMS.F32_F32_F32), [F32, F32], set()),
        (convolution(None), [F32, F32], {"tf32"}),
        (convolution("highest"), [F32, F32], set()),
        (lambda a, b: lax.linalg.triangular_solve(lax.linalg.cholesky(a), b), [F32, F32], set()),
    ],
)
def test_a_matmul_narrows_only_what_the_program_allows(explain, function, dtypes, expected):
    assert ptx_types(explain("h100", function, *arrays(dtypes))) == expected


@runs_once
@pytest.mark.parametrize(
    ("dtype", "options", "expected"),
    [
        (BF16, dict(precision="highest"), {"bf16"}),
        (BF16, dict(weights=F32), {"bf16", "tf32"}),
        (BF16, dict(weights=F32, precision="highest"), set()),
        (F32, dict(precision="highest"), set()),
    ],
)
def test_attention_narrows_only_what_the_program_allows(explain, dtype, options, expected):
    explanation = explain("h100", lambda *a: attend(*a, **options), *arrays([dtype] * 3, (2, 128, 64)))
    assert " attention: " in explanation
    assert ptx_types(explanation) == expected


@runs_once
@pytest.mark.parametrize("profile", PROFILES)
def test_engines_take_coalesced_loads_and_no_bank_conflicts(explain, profile):
    def program(a, b, *qkv):
        gradients = jax.grad(lambda *a: jnp.square(jax.nn.dot_product_attention(*a)).sum(), (0, 1, 2))(*qkv)
        return a @ b, a.T @ b.T, gradients

    explanation = explain(
        profile, program, *arrays([BF16] * 2, (2048, 2048)), *arrays([BF16] * 3, (8, 512, 4, 64))
    )
    rows = re.findall(
        r"^kernel(\d+) .* ([\d.]+) +[\d.]+ +([\d.]+) +(?:matmul|attention)", explanation, re.MULTILINE
    )
    sources = explanation.split("TASK_FUNCTION task0")[1:]
    assert len(rows) == 5
    for kernel, sectors, banks in rows:
        assert "= engine" in sources[int(kernel)]
        assert float(sectors) < 1.1 and float(banks) == 1


@pytest.fixture
def imitating_driver(trivet):
    if "driver: Intel(R) OpenCL" not in trivet("devices").stdout:
        pytest.skip("needs TRIVET_DEVICES=opencl on Intel's driver")


@pytest.mark.gpu_schedule
@pytest.mark.parametrize(
    ("profile", "cases"),
    [
        ("h100", "matmuls tf32 fusions groups loop attention attention_gradient other_attention"),
        *((profile, "matmuls attention") for profile in PROFILES[1:]),
    ],
)
def test_answers_under_imitation(run, trivet, imitating_driver, profile, cases):
    assert re.search(
        r"matrix_engines: \S+ for bf16, .*i8", trivet("devices", TRIVET_OPENCL_SCHEDULE=profile).stdout
    )
    run(sys.executable, engine_cases.__file__, *cases.split(), TRIVET_OPENCL_SCHEDULE=profile)


@pytest.mark.gpu_schedule
def test_an_engine_that_fails_its_trial_is_not_imitated(stand_in, imitating_driver):
    radeon = dict(name="gfx1100", vendor=0x1002, extensions="cl_amd_device_attribute_query")
    listing = stand_in.trivet("devices", gpus=[radeon]).stdout
    assert "subgroup_size: 32" in listing
    assert "matrix_engines: none, since the driver did not build or run a test of them" in listing
