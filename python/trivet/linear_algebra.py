"""Lowering rules for the linear algebra that JAX keeps for its own platforms.

Each rule emits one custom call; compiler/decompose/linalg/linear_algebra.c lists their forms. Parameters that
only shape the results are not passed on, since the library reads them from the result types.
"""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

from jax import lax
from jax.interpreters import mlir
from jax.lax import linalg

Values = Sequence[Any]


class EmitCall(Protocol):
    def __call__(self, context: Any, target: str, operands: Values, config: str = "") -> Values: ...


def _require(algorithm: Any, operation: str, *supported: str) -> None:
    if algorithm is not None and algorithm.name not in supported:
        raise NotImplementedError(
            f"The {algorithm.name} algorithm for {operation} is not implemented on Trivet. Use the default."
        )


def _subset(array: Any, bounds: tuple[int, int], axis: int) -> Any:
    return lax.slice_in_dim(array, bounds[0], bounds[1], axis=axis)


def _eig(
    call: EmitCall, context: Any, a: Any, *, compute_left_eigenvectors: bool, implementation: Any, **_: Any
) -> Values:
    _require(implementation, "eig", "LAPACK")
    return call(context, "trivet.eig", [a], f"{compute_left_eigenvectors:d}")


def _eigh(
    call: EmitCall, context: Any, a: Any, *, lower: bool, subset_by_index: Any, algorithm: Any, **_: Any
) -> Values:
    _require(algorithm, "eigh", "QR")
    if subset_by_index is None:
        # The rest of the standard form: sort, a limit on sweeps, and a tolerance.
        return call(context, "Eigh", [a], f"{lower:d},1,100,1e-6")

    def select(matrix: Any) -> Values:
        whole = linalg.eigh(matrix, lower=lower, symmetrize_input=False)
        return [_subset(result, subset_by_index, -1) for result in whole]

    return list(mlir.lower_fun(select, multiple_results=True)(context, a))


def _svd(
    call: EmitCall, context: Any, a: Any, *, subset_by_index: Any, algorithm: Any = None, **shaping: Any
) -> Values:
    _require(algorithm, "svd", "DEFAULT", "DIVIDE_AND_CONQUER", "QR")
    if subset_by_index is None or shaping["full_matrices"]:
        return call(context, "trivet.svd", [a], f"{algorithm == linalg.SvdAlgorithm.QR:d}")

    def select(matrix: Any) -> Values:
        whole = linalg.svd_p.bind(matrix, subset_by_index=None, algorithm=algorithm, **shaping)
        axes = (-1, -1, -2)  # of the values, U and Vh
        return [_subset(x, subset_by_index, axis) for x, axis in zip(whole, axes, strict=False)]

    return list(mlir.lower_fun(select, multiple_results=True)(context, a))


def _schur(call: EmitCall, context: Any, a: Any, *, sort_eig_vals: bool, **_: Any) -> Values:
    if sort_eig_vals:
        raise NotImplementedError(
            "Sorting a Schur form is not implemented on Trivet. Pass sort_eig_vals=False."
        )
    return call(context, "trivet.schur", [a])


def _apply_q(call: EmitCall, context: Any, *operands: Any, left: bool, transpose: bool) -> Values:
    return call(
        context, "trivet.apply_q_left" if left else "trivet.apply_q_right", operands, f"{transpose:d}"
    )


def _plain(target: str, flag_name: str | None = None) -> Callable[..., Values]:
    def rule(call: EmitCall, context: Any, *operands: Any, **parameters: Any) -> Values:
        return call(context, target, operands, f"{parameters[flag_name]:d}" if flag_name else "")

    return rule


# By the name of the primitive. Each takes an EmitCall before the arguments of a lowering rule.
RULES: dict[str, Callable[..., Values]] = {
    "eig": _eig,
    "eigh": _eigh,
    "geqp3": _plain("trivet.pivoted_qr"),
    "hessenberg": _plain("trivet.hessenberg"),
    "lu": _plain("LuDecomposition"),
    "ormqr": _apply_q,
    "schur": _schur,
    "svd": _svd,
    "tridiagonal": _plain("trivet.tridiagonal", "lower"),
    "tridiagonal_solve": _plain("trivet.tridiagonal_solve", "perturb_singular"),
}

OWN_TARGETS = [
    f"trivet.{name}"
    for name in [
        "apply_q_left",
        "apply_q_right",
        "eig",
        "hessenberg",
        "pivoted_qr",
        "schur",
        "svd",
        "tridiagonal",
        "tridiagonal_solve",
    ]
]
