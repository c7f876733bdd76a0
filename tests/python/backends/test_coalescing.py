"""Under a GPU's profile, kernels request few more sectors than they need, and have few bank conflicts."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from conftest import runs_once
from jax import lax

pytestmark = runs_once


def array(*shape, dtype=np.float32):
    return jax.ShapeDtypeStruct(shape, dtype)


def project(x, w):
    return x @ w.astype(x.dtype)


def convolve(image, kernel):
    return lax.conv(image, kernel, (1, 1), "SAME")


@pytest.fixture
def report_of(trivet, tmp_path):
    def explain(function, *arguments, profile="h100", options=()):
        program = tmp_path / "program.mlir"
        with jax.default_matmul_precision("highest"):  # keeps f32 off the matrix engines
            program.write_text(jax.jit(function).lower(*arguments).as_text())
        command = ["explain", "--devices=opencl", f"--option=opencl_schedule={profile}", *options, program]
        return trivet(*command).stdout

    return explain


def totals(report):
    """The megabytes requested, and the sectors and the bank cycles over their ideals."""
    words = re.search(r"^total +(\S+) +(\S+) +\S+ +(\S+)$", report, re.MULTILINE).groups()
    return [1 if word == "-" else float(word) for word in words]


CASES = {
    "vector_times_matrix": (project, array(768), array(768, 3072)),
    "vector_times_bf16": (project, array(3072), array(3072, 768, dtype=jnp.bfloat16)),
    "vector_times_int8": (project, array(640), array(640, 1280, dtype=np.int8)),
    "vector_times_int4": (project, array(640), array(640, 1280, dtype=jnp.int4)),
    "matrix_times_vector": (jnp.matmul, array(3072, 768), array(768)),
    "sums_of_short_rows": (lambda x: x.sum(1), array(100_000, 8)),
    "sums_of_gathered_rows": (lambda x, i: x[i].sum(1), array(5000, 256), array(64, 48, dtype=np.int32)),
    "transposed_rhs": (lambda a, b: a @ b.T, array(384, 1280), array(320, 1280)),
    "transposed_lhs": (lambda a, b: a.T @ b, array(1280, 384), array(1280, 320)),
    "few_rows": (jnp.matmul, array(12, 640), array(640, 320)),
    "unaligned_windows": (convolve, array(4, 32, 64, 64), array(64, 32, 3, 3)),
    "running_sums": (lambda x: x.cumsum(1), array(300, 4000)),
    "short_running_sums": (lambda x: x.cumsum(1), array(30_000, 8)),
    "long_sort": (jnp.argsort, array(100_000)),
    "complex_parts": (jnp.abs, array(100_000, dtype=np.complex64)),
    "attention": (jax.nn.dot_product_attention, *[array(2, 384, 4, 64)] * 3),
}


@pytest.mark.parametrize("name", CASES)
def test_accesses_are_near_their_ideal(name, report_of):
    _, sectors, banks = totals(report_of(*CASES[name]))
    assert sectors <= 1.2
    # Eight lanes of sums take two accesses each, in the one exchange that ends such a reduction.
    # A merge reads local memory where its keys lead it.
    assert banks <= {"vector_times_int4": 2, "long_sort": 1.3}.get(name, 1.1)


@pytest.mark.parametrize(("profile", "units"), [("h100", 132), ("radeon", 48)])
def test_a_vector_times_a_matrix_fills_the_device_in_one_launch(profile, units, report_of):
    report = report_of(project, array(768), array(768, 1280), profile=profile)
    assert "One run: 1 launches" in report
    assert int(re.search(r"^kernel0 +1 +(\d+) +256 ", report, re.MULTILINE)[1]) >= units


def test_two_vectors_share_one_reading_of_a_large_matrix(report_of):
    megabytes, _, _ = totals(report_of(project, array(2, 1536), array(1536, 6144)))
    assert megabytes <= 1.3 * 1536 * 6144 * 4 / 1e6


def test_a_sum_over_operands_in_both_orders_reads_parts_of_rows_and_of_columns(report_of):
    assert totals(report_of(lambda x, y: (x * y.T).sum(1), array(1280, 1536), array(1536, 1280)))[1] <= 1.6


def test_adding_wide_rows_does_not_read_them_for_every_row_of_the_array(report_of):
    arguments = array(1500, 320), array(400, dtype=np.int32), array(400, 320)
    megabytes, _, _ = totals(report_of(lambda x, i, u: x.at[i].add(u), *arguments))
    assert megabytes <= 10 * 400 * 320 * 4 / 1e6


@pytest.mark.parametrize(
    ("function", "dtype", "vector"),
    [(jnp.sum, np.float32, "float4"), (jnp.cumsum, np.float32, "float4"), (jnp.abs, jnp.bfloat16, "ushort8")],
)
def test_work_items_load_16_bytes(function, dtype, vector, report_of):
    code = report_of(jax.vmap(function), array(2048, 1024, dtype=dtype), options=["--code"])
    assert re.search(rf"= \({vector}\)\(ALIGNED\(__global, {vector},", code)
