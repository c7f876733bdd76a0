#!/usr/bin/env python3
"""Writes the headers of polynomials that are named, or all those in HEADERS. Needs mpmath and NumPy.

Each polynomial minimises the largest weighted error on a grid, by Lawson's method. Coefficients are
rounded one at a time, lowest first, and the rest are fitted again to make up for it.
"""

import sys
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import mpmath as mp  # type: ignore[import-not-found, import-untyped, unused-ignore]
import numpy as np

GRID_POINTS = 600
REWEIGHTINGS = 200
SIGNIFICAND_BITS = {"f32": 24, "f64": 53}
Real = Any
Vector = list[Real]


class Fit(NamedTuple):
    name: str
    element: str
    formula: str
    terms: int
    low: float
    high: float
    target: Callable[[Real], Real]
    weight: Callable[[Real], Real]  # turns the polynomial's error into the function's relative error


def exp_fit(element: str, terms: int) -> Fit:
    return Fit(
        "exp",
        element,
        "exp(r) = 1 + r + r^2 P(r)",
        terms,
        -0.3467,
        0.3467,
        lambda r: (mp.expm1(r) - r) / r**2,
        lambda r: r**2 / abs(mp.expm1(r)),
    )


def atanh_fit(name: str, element: str, terms: int) -> Fit:
    return Fit(
        name,
        element,
        "2 atanh(s) = 2 s + s z P(z), where z = s^2",
        terms,
        0,
        0.02944,
        lambda z: (2 * mp.atanh(mp.sqrt(z)) / mp.sqrt(z) - 2) / z,
        lambda z: z / 2,
    )


def erf_fit(element: str, terms: int, high: float) -> Fit:
    return Fit(
        "erf",
        element,
        "erf(x) = -expm1(-(x + x P(x)))",
        terms,
        0,
        high,
        lambda x: -mp.log(mp.erfc(x)) / x - 1,
        lambda x: x * mp.erfc(x) / mp.erf(x),
    )


def atan_fit(element: str, terms: int) -> Fit:
    def ratio(z: Real) -> Real:
        return mp.atan(mp.sqrt(z)) / mp.sqrt(z)

    formula = "atan(t) = t + t z P(z), where z = t^2"
    return Fit("atan", element, formula, terms, 0, 1, lambda z: (ratio(z) - 1) / z, lambda z: z / ratio(z))


def sin_fit(element: str, terms: int) -> Fit:
    def ratio(z: Real) -> Real:
        return mp.sinc(mp.sqrt(z))

    formula = "sin(r) = r + r z P(z), where z = r^2"
    return Fit("sin", element, formula, terms, 0, 0.625, lambda z: (ratio(z) - 1) / z, lambda z: z / ratio(z))


def cos_fit(element: str, terms: int) -> Fit:
    return Fit(
        "cos",
        element,
        "cos(r) = 1 - z / 2 + z^2 P(z), where z = r^2",
        terms,
        0,
        0.625,
        lambda z: (mp.cos(mp.sqrt(z)) - 1 + z / 2) / z**2,
        lambda z: z**2 / mp.cos(mp.sqrt(z)),
    )


def cbrt_fit(element: str, terms: int) -> Fit:
    def root(f: Real) -> Real:
        return mp.cbrt(1 + f)

    return Fit("cbrt", element, "cbrt(1 + f) = P(f)", terms, -0.293, 0.4143, root, lambda f: 1 / root(f))


MATH_FITS = [
    exp_fit("f32", 5),
    exp_fit("f64", 11),
    Fit(
        "log",
        "f32",
        "log(1 + f) = f + f^2 P(f)",
        8,
        -0.293,
        0.4143,
        lambda f: (mp.log1p(f) - f) / f**2,
        lambda f: f**2 / abs(mp.log1p(f)),
    ),
    atanh_fit("log", "f64", 7),
    atanh_fit("atanh", "f32", 3),
    erf_fit("f32", 8, 4),
    erf_fit("f64", 22, 6),
    atan_fit("f32", 8),
    atan_fit("f64", 19),
    sin_fit("f32", 3),
    sin_fit("f64", 6),
    cos_fit("f32", 3),
    cos_fit("f64", 6),
    Fit(
        "power_log",
        "f64",
        "2 atanh(s) = 2 s + 2 s z / 3 + s z^2 P(z), where z = s^2",
        8,
        0,
        0.02944,
        lambda z: (2 * mp.atanh(mp.sqrt(z)) / mp.sqrt(z) - 2 - 2 * z / 3) / z**2,
        lambda z: z**2 / 2,
    ),
    Fit(
        "short_log2",
        "f64",
        "log2(1 + f) = f P(f)",
        13,
        -0.293,
        0.4143,
        lambda f: mp.log(1 + f, 2) / f,
        lambda f: f / mp.log(1 + f, 2),
    ),
    Fit("short_exp2", "f64", "2^r = 1 + r P(r)", 6, -0.5, 0.5, lambda r: (2**r - 1) / r, lambda r: r / 2**r),
    cbrt_fit("f32", 4),
    cbrt_fit("f64", 7),
]


def relative_fit(
    name: str, formula: str, target: Callable[[Real], Real], **ranges: tuple[int, float, float]
) -> list[Fit]:
    """For a function that is a multiple of its polynomial. Each element has its terms and its interval."""
    return [
        Fit(name, element, formula, *ranges[element], target, lambda t: 1 / target(t)) for element in ranges
    ]


def scaled_erfc(t: Real) -> Real:
    x = 4 * (1 + t) / (1 - t)
    return mp.erfc(x) * mp.exp(x**2) * (1 + 2 * x)


def scaled_erf_inv(t: Real) -> Real:
    u = 2 * (1 + t) / (1 - t)
    return mp.erfinv(mp.sqrt(-mp.expm1(-(u**2)))) / u


@cache
def digamma_root() -> Real:
    return mp.findroot(mp.digamma, 1.46)


def scaled_digamma(t: Real) -> Real:
    return mp.digamma(1.5 + t) * (1.5 + t) / (1.5 + t - digamma_root())


def scaled_bessel(t: Real) -> Real:
    x = 16 / (1 + t)
    return mp.besseli(1, x) * mp.exp(-x) * mp.sqrt(x)


SPECIAL_FITS = [
    *relative_fit(
        "erfc",
        "erfc(x) = exp(-x^2) P(t) / (1 + 2 x), where t = (x - 4) / (x + 4)",
        scaled_erfc,
        f32=(10, -0.778, 0.44),
        f64=(22, -0.778, 0.75),
    ),
    *relative_fit(
        "erf_inv",
        "erf_inv(x) = u P(t), where u^2 = -log(1 - x^2) and t = (u - 2) / (u + 2)",
        scaled_erf_inv,
        f32=(8, -1, 0.51),
    ),
    *relative_fit(
        "lgamma",
        "lgamma(2 + r) = r P(r)",
        lambda r: mp.loggamma(2 + r) / r,
        f32=(9, -0.5, 0.5),
        f64=(19, -0.5, 0.5),
    ),
    *relative_fit(
        "digamma",
        "digamma(x) = (x - root) P(t) / x, where t = x - 1.5",
        scaled_digamma,
        f32=(8, -0.5, 0.5),
        f64=(17, -0.5, 0.5),
    ),
    *relative_fit(
        "bessel_near",
        "I1(x) = x P(z), where z = x^2",
        lambda z: mp.besseli(1, mp.sqrt(z)) / mp.sqrt(z),
        f32=(10, 0, 64),
        f64=(16, 0, 64),
    ),
    *relative_fit(
        "bessel_far",
        "I1(x) = exp(x) P(t) / sqrt(x), where t = 16 / x - 1",
        scaled_bessel,
        f32=(6, -1, 1),
        f64=(24, -1, 1),
    ),
]
HEADERS = {
    "compiler/codegen/math/math_polynomials.h": MATH_FITS,
    "compiler/decompose/math/special_polynomials.h": SPECIAL_FITS,
}


def remove_projection(vector: Vector, unit: Vector) -> tuple[Vector, Real]:
    length = mp.fdot(vector, unit)
    return [v - length * u for v, u in zip(vector, unit, strict=True)], length


def last_coordinate(basis: list[Vector], wanted: Vector) -> Real:
    """Of the combination of the orthonormal `basis` that is nearest to `wanted` at its farthest."""
    for unit in basis:
        wanted, coordinate = remove_projection(wanted, unit)
    # What least squares leaves is small, so doubles are enough to refine it.
    matrix, residual = np.array(basis, float).T, np.array(wanted, float)
    emphasis = np.ones(len(residual))
    for _ in range(REWEIGHTINGS):
        root = np.sqrt(emphasis)
        correction = np.linalg.lstsq(matrix * root[:, None], residual * root, rcond=None)[0]
        emphasis *= np.abs(matrix @ correction - residual)
        emphasis /= emphasis.max()
    return coordinate + correction[-1]


def coefficients(fit: Fit) -> tuple[list[float], float]:
    """The coefficients, lowest first, and the relative error that they leave."""
    angles = [mp.pi * (i + 0.5) / GRID_POINTS for i in range(GRID_POINTS)]
    grid = [fit.low + (fit.high - fit.low) * (1 - mp.cos(angle)) / 2 for angle in angles]
    weights = [fit.weight(x) for x in grid]
    wanted = [w * fit.target(x) for x, w in zip(grid, weights, strict=True)]
    columns = [[w * x**power for x, w in zip(grid, weights, strict=True)] for power in range(fit.terms)]

    # Highest power first, so that only the last basis vector involves the lowest one.
    basis: list[Vector] = []
    for column in reversed(columns):
        rest = column
        for unit in basis:
            rest, _ = remove_projection(rest, unit)
        length = mp.norm(rest)
        basis.append([value / length for value in rest])

    rounded = []
    for column in columns:
        exact = last_coordinate(basis, wanted) / mp.fdot(column, basis[-1])
        with mp.workprec(SIGNIFICAND_BITS[fit.element]):
            rounded.append(float(+exact))
        wanted = [value - rounded[-1] * term for value, term in zip(wanted, column, strict=True)]
        basis.pop()
    return rounded, float(max(map(abs, wanted)))


def header_lines(path: str) -> Iterator[str]:
    guard = "TRIVET_" + path.upper().replace("/", "_").replace(".", "_")
    yield "// Minimax polynomials, lowest coefficient first, as scripts/fit_polynomials.py prints them."
    yield f"#ifndef {guard}\n#define {guard}\n\n// clang-format off"
    for fit in HEADERS[path]:
        values, error = coefficients(fit)
        digits = 9 if fit.element == "f32" else 17
        yield f"// {fit.formula}, on [{fit.low}, {fit.high}]. Relative error {error:.1e}."
        yield f"static const double {fit.name}_{fit.element}[] = {{"
        for first in range(0, len(values), 4):
            yield "    " + " ".join(f"{value:.{digits}g}," for value in values[first : first + 4])
        yield "};\n"
    yield "// clang-format on\n\n#endif\n"


def main() -> None:
    mp.mp.dps = 60
    for path in sys.argv[1:] or HEADERS:
        (Path(__file__).parents[1] / path).write_text("\n".join(header_lines(path)))


if __name__ == "__main__":
    main()
