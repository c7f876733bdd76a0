"""Matmuls with narrow and quantized weights, and arrays of 4 and 2 bits, against NumPy."""

import functools
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from conftest import runs_once
from jax import lax
from numpy.testing import assert_array_equal

GROUP = 32


def integers(random, low, high, shape, dtype):
    return random.integers(low, high, shape).astype(dtype)


def store(kind, k, n, transposed):
    """Gives the stored arrays, and a function of a NumPy-like module and those, for a (k, n) matrix.

    It computes in the type of the scales, so NumPy can be given f64.
    """
    random = np.random.default_rng(0)
    axis = 2 if transposed else 1  # along which a group lies

    def grouped(length, group=GROUP):
        return (n, k // group, length) if transposed else (k // group, length, n)

    def scales(shape):
        return random.uniform(0.5, 2, shape).astype(np.float32)

    whole, channels = ((n, k), (n, 1)) if transposed else ((k, n), (n,))
    packed = integers(random, 0, 256, grouped(GROUP // 2), np.uint8)
    if kind in ("float32", "bfloat16", "float16", "float8_e4m3fn", "float8_e5m2", "float4_e2m1fn"):
        arrays = random.standard_normal(whole).astype(getattr(jnp, kind)), scales(())
        decode = lambda xp, w, s: w.astype(s.dtype)  # noqa: E731
    elif kind in ("int8", "int4", "int2"):
        limit = 2 ** (int(kind[3]) - 1)
        arrays = integers(random, -limit, limit, whole, getattr(jnp, kind)), scales(channels)
        decode = lambda xp, q, s: q.astype(s.dtype) * s  # noqa: E731
    elif kind == "uint8 with zero points, divided":
        arrays = integers(random, 0, 256, whole, np.uint8), scales(channels), 100 * scales(channels)
        decode = lambda xp, q, s, z: (q.astype(s.dtype) - z) / s  # noqa: E731
    elif kind == "int4 in groups":
        arrays = integers(random, -8, 8, grouped(GROUP), jnp.int4), scales(grouped(1))
        decode = lambda xp, q, s: s * q.astype(s.dtype)  # noqa: E731
    elif kind == "uint4 with repeated scales and zero points":
        shape = (n, k // 16) if transposed else (k // 16, n)
        arrays = (
            integers(random, 0, 16, whole, jnp.uint4),
            scales(shape),
            integers(random, 0, 16, shape, jnp.uint4),
        )

        def decode(xp, q, s, z):
            centred = q.astype(np.int32) - xp.repeat(z.astype(np.int32), 16, axis - 1)
            return centred.astype(s.dtype) * xp.repeat(s, 16, axis - 1)
    elif kind == "uint4 with minima":
        arrays = integers(random, 0, 16, grouped(GROUP), jnp.uint4), scales(grouped(1)), scales(grouped(1))
        decode = lambda xp, q, s, least: q.astype(s.dtype) * s - least  # noqa: E731
    elif kind == "nibbles in halves of groups":
        arrays = packed, scales(grouped(1))
        decode = lambda xp, p, s: (xp.concatenate([p & 15, p >> 4], axis).astype(s.dtype) - 8) * s  # noqa: E731
    elif kind.startswith("nibbles in halves of axis"):
        halved = int(kind[-1])
        arrays = np.split(integers(random, 0, 256, whole, np.uint8), 2, halved)[0], scales(grouped(1))

        def decode(xp, p, s):
            return (xp.concatenate([p >> 4, p & 15], halved).astype(s.dtype) - 7).reshape(grouped(GROUP)) * s
    elif kind == "signed nibbles in pairs":
        arrays = packed.view(np.int8), scales(grouped(1))

        def decode(xp, p, s):
            return xp.stack([p << 4 >> 4, p >> 4], axis + 1).reshape(grouped(GROUP)).astype(s.dtype) * s
    elif kind == "nibbles with a codebook":
        arrays = packed, scales(grouped(1)), random.standard_normal(16, np.float32)

        def decode(xp, p, s, codebook):
            return codebook[xp.stack([p >> 4, p & 15], axis + 1).reshape(grouped(GROUP))] * s
    else:
        assert kind == "nibbles in words"
        arrays = integers(random, -(2**31), 2**31, grouped(GROUP // 8), np.int32), scales(grouped(1))

        def decode(xp, p, s):
            shifts = 4 * xp.arange(8, dtype=np.int32).reshape((8,) if transposed else (8, 1))
            return ((xp.expand_dims(p, axis + 1) >> shifts & 15) - 8).reshape(grouped(GROUP)).astype(
                s.dtype
            ) * s

    def matrix(xp, *stored):
        decoded = decode(xp, *stored).reshape(whole)
        return decoded.T if transposed else decoded

    return arrays, matrix


def widened(arrays):
    return [array.astype(np.float64) if array.dtype == np.float32 else array for array in arrays]


def check(got, x, matrix, added=0):
    """The bound suits f32 sums in blocks of a few hundred terms. Rounding x to 16 bits would exceed it."""
    x = x.astype(np.float64)
    bound = 2**-18 * np.sqrt(x**2 @ matrix**2 + added**2)
    assert np.all(np.abs(np.asarray(got) - (x @ matrix + added)) <= bound)


def check_rows(kind, k, n, transposed, row_counts):
    arrays, matrix = store(kind, k, n, transposed)
    random = np.random.default_rng(1)
    xs = [random.standard_normal((m, k), np.float32) for m in row_counts]
    added = [random.standard_normal((m, n), np.float32) for m in row_counts]

    @functools.partial(jax.jit, donate_argnums=0)
    def project(added, xs, copies):
        return [y + x @ matrix(jnp, *own) for y, x, own in zip(added, xs, copies, strict=True)]

    got = project([jnp.array(y) for y in added], xs, [arrays] * len(xs))
    for ours, x, y in zip(got, xs, added, strict=True):
        check(ours, x, matrix(np, *widened(arrays)), y)


FORMATS = [
    "float32",
    "bfloat16",
    "float16",
    "float8_e4m3fn",
    "float8_e5m2",
    "float4_e2m1fn",
    "int8",
    "int4",
    "int2",
    "uint8 with zero points, divided",
    "int4 in groups",
    "uint4 with repeated scales and zero points",
    "uint4 with minima",
    "nibbles in halves of groups",
    "nibbles in halves of axis 0",
    "nibbles in halves of axis 1",
    "signed nibbles in pairs",
    "nibbles in words",
    "nibbles with a codebook",
]


@runs_once
@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("kind", FORMATS)
def test_every_format(kind, transposed):
    check_rows(kind, 224, 168, transposed, [1, 7, 30])


@runs_once
@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize(
    ("kind", "k", "n"),
    [
        ("int8", 1031, 37),
        ("int4", 131, 261),
        ("int4", 1000, 40),
        ("int4", 134, 268),
        ("int4", 199, 168),
        ("int4", 168, 199),
        ("int2", 268, 132),
        ("int4 in groups", 32, 4168),
        ("bfloat16", 40000, 33),
    ],
)
def test_sizes_that_fill_no_tile(kind, k, n, transposed):
    check_rows(kind, k, n, transposed, [1, 2, 23])


@pytest.mark.gpu_schedule
@pytest.mark.parametrize(
    ("kind", "transposed"),
    [("int4 in groups", False), ("int4 in groups", True), ("int8", False), ("nibbles in words", True)],
)
def test_on_every_device(kind, transposed):
    check_rows(kind, 224, 168, transposed, [1, 30])


@runs_once
@pytest.mark.parametrize("transposed", [False, True])
def test_a_zero_weight_hides_a_huge_activation_and_infinities_keep_their_sign(transposed):
    q = integers(np.random.default_rng(0), -8, 8, (256, 256), np.int8)
    q[3], q[5, ::2], q[5, 1::2] = 0, 3, -2
    scale = np.full((8, 1, 256), 0.5, np.float32)
    x = np.ones((2, 256), np.float32)
    x[0, 3], x[1, 5] = 1e35, np.inf

    def project(x, q, scale):
        return x @ ((q.T if transposed else q).astype(np.float32).reshape(8, 32, 256) * scale).reshape(
            256, 256
        )

    got = jax.jit(project)(x, (q.T if transposed else q).astype(jnp.int4), scale)
    assert_array_equal(got, [q.sum(0) / 2, np.where(q[5] > 0, np.inf, -np.inf)])


BF16 = np.dtype(jnp.bfloat16).type
# Of int8 codes and f32 scales. NumPy's bf16 arithmetic rounds each result.
IN_BF16 = {
    "product": lambda q, s: q.astype(BF16) * s.astype(BF16),
    "scale first": lambda q, s: s.astype(BF16) * (q.astype(BF16) - BF16(3)),
    "wide integers": lambda q, s: ((q.astype(np.int32) & 15) - 9).astype(BF16) * s.astype(BF16),
    "integers that round": lambda q, s: ((q.astype(np.int32) & 511) + 2).astype(BF16) - BF16(77),
    "sums that round": lambda q, s: (q.astype(BF16) + BF16(255)) * s.astype(BF16),
    "rounded from f32": lambda q, s: (q.astype(np.float32) * s).astype(BF16),
    "divisor": lambda q, s: BF16(3) / ((q.astype(BF16) + BF16(0.5)) * s.astype(BF16)),
    "quotient": lambda q, s: q.astype(BF16) / (1 / s).astype(BF16),
    "compared quotient": lambda q, s: (
        (q.astype(BF16) / (q & 3).astype(BF16) > 9).astype(BF16) * s.astype(BF16)
    ),
}


@runs_once
@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("form", IN_BF16)
def test_weights_in_bf16_are_rounded_exactly(form, transposed):
    """Each sum is one weight. The huge scales overflow the short rounding."""
    random, k, n = np.random.default_rng(0), 128, 260
    q = integers(random, -128, 128, (k // GROUP, GROUP, n), np.int8)
    ordinary = random.uniform(-2, 2, (k // GROUP, 1, n)).astype(np.float32)
    huge, infinite = ordinary.copy(), ordinary.copy()
    huge[..., 7], huge[..., -1], infinite[1, 0, 100] = 2.0**106 * 1.3, -(2.0**112) * 1.7, np.inf
    picks = [[37], [0, 64, 127]]

    def as_stored(array):
        return array.transpose(2, 0, 1).copy() if transposed else array

    @jax.jit
    def project(xs, copies):
        matrices = [IN_BF16[form](*own) for own in copies]
        matrices = [w.reshape(n, k).T if transposed else w.reshape(k, n) for w in matrices]
        return [jnp.dot(x, w, preferred_element_type=np.float32) for x, w in zip(xs, matrices, strict=True)]

    xs = [np.eye(k, dtype=BF16)[rows] for rows in picks]
    for scales in ordinary, huge, infinite:
        for x, got in zip(xs, project(xs, [(as_stored(q), as_stored(scales))] * 2), strict=True):
            with np.errstate(all="ignore"):
                weights = IN_BF16[form](q, scales).reshape(k, n).astype(np.float64)
                assert_array_equal(got, (x.astype(np.float64)[..., None] * weights).sum(1))


def explain_for_avx2(trivet, function, *arguments, flags=()):
    text = jax.jit(function).lower(*arguments).as_text()
    return trivet("explain", *flags, "-", stdin=text, TRIVET_CPU_TARGET="avx2", TRIVET_THREADS=2).stdout


@runs_once
@pytest.mark.parametrize(
    ("kind", "k", "n", "transposed", "scale_type", "most"),
    [
        ("int4 in groups", 576, 512, True, np.float32, 5),
        ("nibbles in halves of groups", 576, 512, True, np.float32, 5.5),
        ("uint4 with minima", 576, 512, True, np.float32, 6.5),
        ("int4", 580, 512, True, np.float32, 5.5),
        ("int4", 576, 516, False, np.float32, 5.5),
        ("int4 in groups", 576, 512, False, BF16, 6.5),
        ("int4 in groups", 576, 512, True, BF16, 7.5),
        ("int8", 576, 512, True, BF16, 5.5),
    ],
)
def test_instructions_for_each_vector_of_weights(trivet, kind, k, n, transposed, scale_type, most):
    """The plan's estimate counts four instructions of the inner loop as a cycle."""
    arrays, matrix = store(kind, k, n, transposed)
    arrays = [array.astype(scale_type) if array.dtype == np.float32 else array for array in arrays]
    plan = explain_for_avx2(
        trivet, lambda x, *stored: x @ matrix(jnp, *stored), np.ones((1, k), scale_type), *arrays
    )
    cycles = int(re.search(r"matmul: .* about (\d+) cycles", plan)[1])
    assert 3 <= 4 * cycles / (k * n / 8) <= most


@runs_once
def test_a_small_transposed_matrix_has_one_task_for_each_thread(trivet):
    def tasks(n):
        arrays, matrix = store("int4 in groups", 576, n, True)
        plan = explain_for_avx2(
            trivet, lambda x, *s: x @ matrix(jnp, *s), np.ones((1, 576), np.float32), *arrays
        )
        return int(re.search(r"matmul: .* (\d+) tasks", plan)[1])

    assert (tasks(576), tasks(4096)) == (2, 8)


@runs_once
@pytest.mark.parametrize("rows", [32, 128])
def test_the_micro_kernel_of_a_prompt_neither_decodes_nor_spills(trivet, rows):
    arrays, matrix = store("int4 in groups", 576, 1536, True)
    x = np.ones((rows, 576), np.float32)
    plan = explain_for_avx2(trivet, lambda x, *s: x @ matrix(jnp, *s), x, *arrays, flags=["--code"])
    assert "kernels: 1" in plan
    (loop,) = (block.split("\tj")[0] for block in plan.split("\n.LBB") if "vfmadd" in block)
    # A tile has 12 accumulators, and the loop is unrolled.
    assert loop.count("vfmadd") % 12 == 0 and "rsp" not in loop and "vcvt" not in loop


@runs_once
@pytest.mark.parametrize("columns", [3, 8, 40])
def test_a_matrix_from_memory_times_a_few_columns_is_prefetched(trivet, columns):
    random = np.random.default_rng(0)
    w, x = (random.standard_normal(shape, np.float32) for shape in [(3101, 1027), (1027, columns)])
    check(jax.jit(jnp.matmul)(w, x), w, x.astype(np.float64))
    plan = explain_for_avx2(trivet, jnp.matmul, w, x, flags=["--code"])
    assert f"matmul(f32[1,{columns},1027], f32[1,1027,3101])" in plan
    assert any("prefetch" in block for block in plan.split("\n.LBB") if "vfmadd" in block)


@runs_once
def test_rows_that_share_a_cache_set_take_a_short_micro_kernel(trivet):
    def rows(k):
        arguments = np.ones((280, k), np.float32), np.ones((k, 8), np.float32)
        plan = explain_for_avx2(trivet, jnp.matmul, *arguments, flags=["--code"])
        return max(block.count("vfmadd") for block in plan.split("\n.LBB"))

    assert rows(1024) <= 6 < rows(1040)


@runs_once
@pytest.mark.parametrize(
    "kind", ["int4 in groups", "nibbles in words", "nibbles with a codebook", "bfloat16"]
)
@pytest.mark.parametrize("loop", ["over layers", "over tokens"])
def test_loops_never_store_the_decoded_weights(kind, loop):
    size = 512
    arrays, matrix = store(kind, size, size, False)
    stack = [np.stack([array, np.roll(array, 1), np.roll(array, 2)]) for array in arrays]
    x = np.random.default_rng(1).standard_normal((3, 1, size), np.float32)

    def project(x, stack):
        if loop == "over layers":
            return lax.map(lambda inputs: inputs[0] @ matrix(jnp, *inputs[1]), (x, stack))
        weights = matrix(jnp, *(array[1] for array in stack))
        return lax.scan(lambda y, x: (jnp.where(y[0, 0] > 1e30, 0, x) @ weights,) * 2, x[0], x)[1]

    compiled = jax.jit(project).lower(x, stack).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < size * size // 4
    for i, got in enumerate(compiled(x, stack)):
        layer = i if loop == "over layers" else 1
        check(got, x[i], matrix(np, *widened([array[layer] for array in stack])))


@runs_once
def test_a_gradient_keeps_no_decoded_weights():
    size = 512
    arrays, matrix = store("int4 in groups", size, size, False)
    x = np.random.default_rng(1).standard_normal((40, size), np.float32)

    def both(x, arrays):
        y, pull_back = jax.vjp(lambda x: x @ matrix(jnp, *arrays), x)
        return y, *pull_back(y)

    compiled = jax.jit(both).lower(x, arrays).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < size * size
    y, gradient = compiled(x, arrays)
    check(y, x, matrix(np, *widened(arrays)))
    check(gradient, np.asarray(y), matrix(np, *widened(arrays)).T)


@runs_once
@pytest.mark.parametrize("compiler", ["direct", "llvm"])
def test_small_tables_give_their_entries_exactly(trivet, tmp_path, compiler):
    random = np.random.default_rng(0)
    kinds = [(np.float32, 2), (np.float32, 16), (np.int32, 9), (np.uint32, 32), (np.int8, 16), (np.uint8, 7)]
    kinds += [(np.int16, 27), (np.float16, 16), (np.bool_, 5), (np.float32, 33)]
    tables = [np.frombuffer(random.bytes(4 * count), dtype, count).copy() for dtype, count in kinds]
    tables[-2] = np.arange(5) % 3 == 1
    indices = random.integers(-3, 40, 1003, np.int32)
    look_up = jax.jit(lambda indices, *tables: [jnp.take(table, indices, mode="clip") for table in tables])
    inputs = [tmp_path / f"in{i}.npy" for i in range(len(tables) + 1)]
    for path, array in zip(inputs, [indices, *tables], strict=True):
        np.save(path, array)
    outputs = [tmp_path / f"out{i}.npy" for i in range(len(tables))]
    flags = [word for path in outputs for word in ("-o", path)]
    text = look_up.lower(indices, *tables).as_text()
    trivet("run", "-", *inputs, *flags, stdin=text, TRIVET_CPU_COMPILER=compiler)
    for path, table in zip(outputs, tables, strict=True):
        assert_array_equal(np.load(path), table.take(indices, mode="clip"))


@runs_once
@pytest.mark.parametrize(
    ("target", "is_permuted"), [("avx2", True), ("avx512", True), ("sse4", False), ("neon", False)]
)
def test_a_codebook_is_looked_up_in_registers(trivet, target, is_permuted):
    arrays, matrix = store("nibbles with a codebook", 256, 256, True)
    text = (
        jax.jit(lambda x, *arrays: x @ matrix(jnp, *arrays))
        .lower(np.ones((1, 256), np.float32), *arrays)
        .as_text()
    )
    explained = trivet("explain", "--stages", "-", stdin=text, TRIVET_CPU_TARGET=target).stdout
    assert ("= permute" in explained) == is_permuted


@runs_once
@pytest.mark.parametrize("rows", [1, 5])
@pytest.mark.parametrize("dtype", [np.int8, jnp.int4, np.uint8])
def test_few_rows_of_integers_are_exact(dtype, rows):
    random, info = np.random.default_rng(0), jnp.iinfo(dtype)
    x, q = (integers(random, info.min, info.max + 1, shape, dtype) for shape in [(rows, 200), (200, 168)])
    dot = functools.partial(jnp.dot, preferred_element_type=np.int32)
    for got in jax.jit(lambda x, q, t: (dot(x, q), dot(x, t.T)))(x, q, q.T.copy()):
        assert_array_equal(got, x.astype(np.int64) @ q.astype(np.int64))


@runs_once
def test_bits_are_equal_on_any_threads_and_either_compiler(trivet, tmp_path):
    kinds = [
        ("nibbles in halves of groups", False),
        ("nibbles in words", True),
        ("int8", False),
        ("float32", True),
    ]
    stored = [store(kind, 1024, 520, transposed) for kind, transposed in kinds]
    arguments = (
        np.random.default_rng(1).standard_normal((1, 1024), np.float32),
        [arrays for arrays, _ in stored],
    )

    def project(x, given):
        return jnp.stack([x @ matrix(jnp, *own) for (_, matrix), own in zip(stored, given, strict=True)])

    text = jax.jit(project, keep_unused=True).lower(*arguments).as_text()
    inputs, output = [tmp_path / f"in{i}.npy" for i in range(9)], tmp_path / "out.npy"
    for path, array in zip(inputs, jax.tree.leaves(arguments), strict=True):
        np.save(path, array)
    seen = set()
    for threads, compiler in [(1, "llvm"), (2, "direct"), (7, "direct")]:
        trivet(
            "run",
            "-",
            *inputs,
            "-o",
            output,
            stdin=text,
            TRIVET_THREADS=threads,
            TRIVET_CPU_COMPILER=compiler,
        )
        seen.add(output.read_bytes())
    assert len(seen) == 1
    for ours, (arrays, matrix) in zip(np.load(output), stored, strict=True):
        check(ours, arguments[0], matrix(np, *widened(arrays)))


def whole_range(dtype, *shape):
    return integers(
        np.random.default_rng(shape), jnp.iinfo(dtype).min, jnp.iinfo(dtype).max + 1, shape, dtype
    )


@runs_once
@pytest.mark.parametrize("left", [np.int8, np.uint8])
@pytest.mark.parametrize("right", [np.int8, np.uint8, jnp.int4])
def test_both_sides_quantized(left, right):
    a, b = whole_range(left, 2, 19, 72), whole_range(right, 2, 72, 35)
    image, kernel = whole_range(left, 1, 6, 6, 16), whole_range(right, 3, 3, 16, 16)

    def products(a, b, transposed, image, kernel):
        wide, image, kernel = (array.astype(np.int32) for array in (a, image, kernel))
        return [
            wide @ b.astype(np.int32),
            (transposed.astype(np.float32) @ a.astype(np.float32).mT).mT,
            lax.conv_general_dilated(
                image, kernel, (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC")
            ),
        ]

    plain, in_floats, convolved = jax.jit(products)(a, b, b.mT.copy(), image, kernel)
    assert_array_equal(plain, a.astype(np.int64) @ b.astype(np.int64))
    assert_array_equal(in_floats, plain)
    windows = np.lib.stride_tricks.sliding_window_view(
        np.pad(image[0], [(1, 1), (1, 1), (0, 0)]), (3, 3), (0, 1)
    )
    assert_array_equal(
        convolved[0], np.einsum("yxcij,ijco->yxo", windows.astype(np.int64), kernel.astype(np.int64))
    )


@runs_once
def test_a_float_sum_of_integers_does_not_wrap():
    a = np.full((16, 2**17 + 4), -128, np.int8)
    assert_array_equal(
        jax.jit(lambda a: a.astype(np.float32) @ a.astype(np.float32).T)(a), 2.0**14 * a.shape[1]
    )


@runs_once
@pytest.mark.parametrize("dtype", [jnp.int4, jnp.uint4])
def test_integers_that_a_float_type_cannot_hold_saturate_before_the_matmul(dtype):
    narrow = getattr(jnp, "float6_e2m3fn", None) or pytest.skip("this JAX has no floats of 6 bits")
    a = whole_range(dtype, 16, 64)
    got = jax.jit(lambda a: jnp.dot(a.astype(narrow), a.astype(narrow).T, preferred_element_type=np.float32))(
        a
    )
    held = np.clip(a.astype(np.float64), -7.5, 7.5)
    assert_array_equal(got, held @ held.T)


@runs_once
def test_a_tall_narrow_matrix_times_a_small_one_stores_no_transposed_result():
    random = np.random.default_rng(0)
    x, w = (random.standard_normal(shape).astype(jnp.bfloat16) for shape in [(16384, 32), (32, 16)])
    compiled = jax.jit(functools.partial(jnp.dot, preferred_element_type=np.float32)).lower(x, w).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < x.nbytes // 4
    check(compiled(x, w), x, w.astype(np.float64))


@runs_once
@pytest.mark.parametrize(
    ("target", "dtype", "instruction"),
    [
        ("avx2", np.int8, r"vpmaddwd\t.*ymm"),
        ("avx2_vnni", np.int8, r"\{vex\}\s+vpdpbusd\t.*ymm"),
        ("avx512_vnni", np.uint8, r"vpdpbusd\t.*zmm"),
        ("neon_dot", np.int8, "sdot"),
        ("neon_dot", np.uint8, "udot"),
    ],
)
def test_each_target_uses_its_integer_dot(trivet, target, dtype, instruction):
    a = whole_range(dtype, 32, 64)
    text = jax.jit(lambda a, b: jnp.dot(a, b, preferred_element_type=np.int32)).lower(a, a.T).as_text()
    assert re.search(
        instruction, trivet("explain", "--code", "-", stdin=text, TRIVET_CPU_TARGET=target).stdout
    )


@pytest.mark.gpu_schedule
@pytest.mark.parametrize(
    ("dtype", "shape"),
    [
        (jnp.int4, ()),
        (jnp.int4, (7, 3)),
        (jnp.uint4, (5, 16)),
        (jnp.int4, (4, 34)),
        (jnp.uint2, (16, 67)),
        (jnp.float4_e2m1fn, (3, 6)),
        (jnp.int2, (5, 7)),
        (jnp.uint2, (3, 32)),
    ],
)
def test_buffers_are_packed(dtype, shape):
    bits = int(re.search(r"\d", np.dtype(dtype).name)[0])
    host = integers(np.random.default_rng(0), 0, 2**bits, shape, np.uint8).view(dtype)
    array = jax.device_put(host)
    assert array.on_device_size_in_bytes() == -(-host.size * bits // 8)
    assert_array_equal(np.asarray(jax.device_put(host.T)).view(np.uint8), host.T.view(np.uint8))
    same, moved, wide = jax.jit(lambda x: (x, jnp.flip(x).T, x.astype(np.float32)))(array)
    assert moved.on_device_size_in_bytes() == array.on_device_size_in_bytes()
    assert_array_equal(np.asarray(same).view(np.uint8), host.view(np.uint8))
    assert_array_equal(np.asarray(moved).view(np.uint8), np.flip(host).T.view(np.uint8))
    assert_array_equal(wide, host.astype(np.float32))


TRANSPOSES = [(jnp.int4, np.int8), (np.int8, jnp.int2), (np.float32, jnp.int4), (jnp.int4, jnp.int4)]


@pytest.mark.gpu_schedule
@pytest.mark.parametrize("shape", [(144, 208), (131, 77)])
def test_transposes_to_and_from_packed_arrays(shape):
    values = integers(np.random.default_rng(0), -2, 2, shape, np.int8)
    sources = [values.astype(source) for source, _ in TRANSPOSES]
    got = jax.jit(lambda xs: [x.T.astype(to) for x, (_, to) in zip(xs, TRANSPOSES, strict=True)])(sources)
    for ours in got:
        assert_array_equal(np.asarray(ours).astype(np.int8), values.T)


@runs_once
@pytest.mark.parametrize(("source", "result"), TRANSPOSES[:3])
def test_such_transposes_are_done_in_registers(trivet, source, result):
    code = explain_for_avx2(
        trivet, lambda x: x.T.astype(result), np.zeros((512, 512), source), flags=["--code"]
    )
    assert re.search(r"vp?unpckh", code) and not re.search(r"vp?(insr|extr)[bd]\b|v(insert|extract)ps", code)


@runs_once
def test_a_transpose_of_an_odd_count_is_packed_afterwards(trivet):
    assert "kernels: 2" in explain_for_avx2(trivet, jnp.transpose, np.zeros((511, 513), jnp.int4))


def test_a_packed_cache_is_updated_in_place():
    random = np.random.default_rng(0)
    cache, row = (integers(random, -8, 8, shape, jnp.int4) for shape in [(4096, 2, 32), (1, 2, 32)])

    def step(cache, row, position):
        cache = lax.dynamic_update_slice(cache, row, (position, 0, 0))
        return cache, cache.astype(np.int32).sum(0)

    compiled = jax.jit(step, donate_argnums=0).lower(cache, row, 77).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < cache.size // 4
    updated, total = compiled(jnp.array(cache), row, 77)
    cache[77] = row[0]
    assert_array_equal(updated, cache)
    assert_array_equal(total, cache.astype(np.int32).sum(0))


@runs_once
def test_a_large_constant_is_packed(plan_of):
    table = integers(np.random.default_rng(0), -8, 8, (100, 99), jnp.int4)

    def look_up(rows):
        return jnp.asarray(table)[rows].astype(np.int32)

    rows = np.array([3, 99, 0], np.int32)
    assert_array_equal(jax.jit(look_up)(rows), table[rows].astype(np.int32))
    assert int(re.search(r"constants (\d+)", plan_of(look_up, rows)[0])[1]) < 0.6 * table.size
