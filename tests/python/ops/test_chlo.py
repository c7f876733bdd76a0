"""CHLO's functions in text programs, against NumPy, SciPy and C, over wide ranges and special values."""

import ctypes

import numpy as np
import pytest
from scipy import special

NAMES = {"float": "f", "int": "i", "uint": "ui"}
SPECIALS = [0.0, -0.0, 1, -1, 2, -2, 0.5, np.inf, -np.inf, np.nan]


def mlir_type(array):
    bits = 8 * array.itemsize
    element = (
        f"complex<f{bits // 2}>"
        if np.iscomplexobj(array)
        else NAMES[array.dtype.name.rstrip("0123456789")] + str(bits)
    )
    return f"tensor<{array.size}x{element}>"


@pytest.fixture
def evaluate(run, build, tmp_path):
    """Takes (op, operand, ...) for each call, and runs them all as one program."""

    def evaluate_calls(calls):
        parameters, lines, types, files = [], [], [], []
        for index, (op, *operands) in enumerate(calls):
            kind = mlir_type(operands[0])
            names = [f"%x{index}_{place}" for place in range(len(operands))]
            for name, operand in zip(names, operands, strict=True):
                files.append(tmp_path / f"{name[1:]}.npy")
                np.save(files[-1], operand)
                parameters.append(f"{name}: {kind}")
            lines.append(
                f'%y{index} = "chlo.{op}"({", ".join(names)}) : ({", ".join([kind] * len(names))}) -> {kind}'
            )
            types.append(kind)
        lines.append(f"return {', '.join(f'%y{index}' for index in range(len(calls)))} : {', '.join(types)}")
        text = "\n".join(
            [f"func.func @main({', '.join(parameters)}) -> ({', '.join(types)}) {{", *lines, "}"]
        )
        outputs = [tmp_path / f"y{index}.npy" for index in range(len(calls))]
        options = [word for output in outputs for word in ("--output", output)]
        run(build / "bin/trivet", "run", "-", *files, *options, stdin=text)
        return [np.load(output) for output in outputs]

    return evaluate_calls


def arguments(dtype, count=2048):
    """Small and large, of both signs, and crowded around 1."""
    random = np.random.default_rng(0)
    reach = 0.99 * np.log(np.finfo(dtype).max)
    sizes = np.concatenate(
        [
            np.exp(random.uniform(-0.95 * reach, reach, count)),
            np.exp(random.uniform(-3, 7, count)),
            random.uniform(0, 12, count),
            1 + np.exp(random.uniform(np.log(np.finfo(dtype).eps), 0, count)) * random.choice([-1, 1], count),
        ]
    )
    return np.concatenate([SPECIALS, sizes * random.choice([-1, 1], sizes.size)]).astype(dtype)


def epsilons(actual, expected, scale=0):
    """The largest error, relative to the value or to `scale`. What is not finite must be equal."""
    limits = np.finfo(actual.dtype)
    rounded = expected.astype(actual.dtype)
    is_finite = np.isfinite(rounded)
    np.testing.assert_array_equal(actual[~is_finite], rounded[~is_finite])
    size = np.maximum(np.maximum(np.abs(expected), scale), limits.tiny / limits.eps)
    return float(np.max((np.abs(actual - expected) / size)[is_finite]) / limits.eps)


def from_c_library(name):
    """SciPy's erfc and lgamma are less accurate than those under test."""
    function = getattr(ctypes.CDLL("libm.so.6"), name)
    function.argtypes, function.restype = [ctypes.c_double], ctypes.c_double
    return np.vectorize(function)


def erf_inv(x):
    return np.copysign(special.erfinv(x), x)


def bessel_i1e(x):
    """By the power series where SciPy's loses digits."""
    half = x.astype(np.longdouble) / 2
    terms = np.cumprod([half] + [half**2 / (k * (k + 1)) for k in range(1, 40)], axis=0)
    return np.where(np.abs(x) < 10, np.copysign(terms.sum(0), x) * np.exp(-2 * np.abs(half)), special.i1e(x))


INVERSES = {
    "acos": np.arccos,
    "acosh": np.arccosh,
    "asin": np.arcsin,
    "asinh": np.arcsinh,
    "atan": np.arctan,
    "atanh": np.arctanh,
}
ELEMENTARY = INVERSES | {"cosh": np.cosh, "sinh": np.sinh, "square": np.square, "conj": np.conj}
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_functions_of_a_real_number(evaluate, dtype):
    functions = ELEMENTARY | {"erfc": from_c_library("erfc"), "erf_inv": erf_inv, "bessel_i1e": bessel_i1e}
    x = arguments(dtype)
    for name, actual in zip(functions, evaluate([(name, x) for name in functions]), strict=True):
        expected = functions[name](x.astype(np.float64))
        assert epsilons(actual, expected) < 8, name
        assert (np.signbit(actual[:2]) == np.signbit(expected[:2]))[expected[:2] == 0].all(), name


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_gamma_functions(evaluate, dtype):
    x = arguments(dtype)
    lgamma, digamma = evaluate([("lgamma", x), ("digamma", x)])
    x = x.astype(np.float64)
    # Left of 0 the value is a difference, which can vanish.
    scale = np.where(x < 0, 4 + np.abs(special.gammaln(np.minimum(-x, 20))), 0)
    assert epsilons(lgamma, from_c_library("lgamma")(x), scale) < 8
    r = x - np.round(x)
    mirrored = np.where(r == 0, np.nan, special.digamma(1 - x) - np.pi / np.tan(np.pi * r))
    assert epsilons(digamma, np.where(x <= 0, mirrored, special.digamma(x)), scale) < 8


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_zeta_and_polygamma(evaluate, dtype):
    random = np.random.default_rng(1)
    # Adding a small integer to these is exact, so the reference has no error from that.
    q = np.concatenate([random.integers(1, 1 << 14, 500), -2 * random.integers(0, 1 << 13, 100) - 1]) / 256
    n = np.where(q > 0, random.integers(1, 10, q.size), 2 * random.integers(0, 4, q.size) + 1)
    s = (n + np.where(q > 0, random.uniform(0, 1, q.size), 1)).astype(dtype)
    edges = [
        (1, 2, np.inf),
        (0.5, 2, np.nan),
        (2, -3, np.inf),
        (3, 0, np.nan),
        (2.5, -0.5, np.nan),
        (2, np.inf, 0),
    ]
    edges += [(3, -1.25, special.zeta(3, 0.75) - 1.25**-3 - 0.25**-3), (1e6, 1, 1)]
    orders = [(0, 1, -np.euler_gamma), (-1, 1, np.nan), (1.5, 1, np.nan)]
    zeta, polygamma = evaluate(
        [
            (
                "zeta",
                np.append(s, np.array(edges)[:, 0]).astype(dtype),
                np.append(q, np.array(edges)[:, 1]).astype(dtype),
            ),
            (
                "polygamma",
                np.append(n, np.array(orders)[:, 0]).astype(dtype),
                np.append(q, np.array(orders)[:, 1]).astype(dtype),
            ),
        ]
    )
    assert epsilons(zeta, np.append(special.zeta(s.astype(np.float64), q), np.array(edges)[:, 2])) < 16
    assert epsilons(polygamma, np.append(special.polygamma(n, q), np.array(orders)[:, 2])) < 16


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
def test_functions_of_a_complex_number(evaluate, dtype):
    parts = arguments(np.finfo(dtype).dtype, 512)[len(SPECIALS) :]
    edges = [complex(x, y) for x in SPECIALS[:-1] for y in SPECIALS[:-1]]
    z = np.append(edges, parts + 1j * np.random.default_rng(2).permutation(parts)).astype(dtype)
    moderate = z[np.abs(z) < 50]
    calls = [(name, z if name in INVERSES else moderate) for name in ELEMENTARY]
    for (name, operand), actual in zip(calls, evaluate(calls), strict=True):
        expected = ELEMENTARY[name](operand.astype(np.complex128))
        scale = 0 if name in INVERSES else np.abs(expected)
        assert epsilons(actual.real, expected.real, scale) < 8, name
        assert epsilons(actual.imag, expected.imag, scale) < 8, name


def test_next_after(evaluate):
    calls = []
    for dtype in np.float16, np.float32, np.float64:
        limits = np.finfo(dtype)
        values = [*SPECIALS, limits.max, limits.tiny, limits.smallest_subnormal, -limits.smallest_subnormal]
        calls.append(("next_after", *(side.ravel() for side in np.meshgrid(*2 * [np.array(values, dtype)]))))
    for (_, x, goal), actual in zip(calls, evaluate(calls), strict=True):
        expected = np.where(x == goal, goal, np.nextafter(x, goal))
        np.testing.assert_array_equal(actual, expected)
        assert (np.signbit(actual) == np.signbit(expected))[expected == 0].all()


def test_mulhi(evaluate):
    random = np.random.default_rng(3)
    calls = []
    for dtype in np.int8, np.uint16, np.int32, np.uint32, np.int64, np.uint64:
        limits = np.iinfo(dtype)
        values = np.append(
            np.array([limits.min, limits.max, 1], dtype), random.integers(limits.min, limits.max, 9, dtype)
        )
        calls.append(("mulhi", *(side.ravel() for side in np.meshgrid(values, values))))
    for (_, a, b), actual in zip(calls, evaluate(calls), strict=True):
        assert actual.tolist() == [
            x * y >> 8 * a.itemsize for x, y in zip(a.tolist(), b.tolist(), strict=True)
        ]
