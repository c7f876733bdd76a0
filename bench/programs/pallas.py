"""Pallas kernels, each beside the same work in plain JAX. XLA:CPU runs them with `interpret=True`."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.experimental import pallas as pl

from bench.programs.program import Job, Random, Tree, noise, program


def call(kernel: Callable[..., None], result: Array, **settings: Any) -> Any:
    is_xla_cpu = jax.default_backend() == "cpu" and "trivet" not in jax.devices()[0].client.platform_version
    shape = jax.ShapeDtypeStruct(result.shape, result.dtype)
    settings.setdefault("interpret", is_xla_cpu)
    return pl.pallas_call(kernel, shape, **settings)


def tiled_matmul(
    a: Array, b: Array, rows: int = 128, columns: int = 128, terms: int = 128, **settings: Any
) -> Tree:
    def kernel(a: Any, b: Any, c: Any) -> None:
        @pl.when(pl.program_id(2) == 0)
        def _() -> None:
            c[...] = jnp.zeros(c.shape, c.dtype)

        c[...] += a[...] @ b[...]

    return call(
        kernel,
        jax.eval_shape(jnp.matmul, a, b),
        grid=(pl.cdiv(a.shape[0], rows), pl.cdiv(b.shape[1], columns), a.shape[1] // terms),
        in_specs=[
            pl.BlockSpec((rows, terms), lambda i, j, k: (i, k)),
            pl.BlockSpec((terms, columns), lambda i, j, k: (k, j)),
        ],
        out_specs=pl.BlockSpec((rows, columns), lambda i, j, k: (i, j)),
        **settings,
    )(a, b)


def row_softmax(x: Array, rows: int = 8, **settings: Any) -> Tree:
    def kernel(x: Any, y: Any) -> None:
        weights = jnp.exp(x[...] - x[...].max(1, keepdims=True))
        y[...] = weights / weights.sum(1, keepdims=True)

    block = pl.BlockSpec((rows, x.shape[1]), lambda i: (i, 0))
    return call(kernel, x, grid=(pl.cdiv(len(x), rows),), in_specs=[block], out_specs=block, **settings)(x)


def blocked_attention(
    q: Array, k: Array, v: Array, queries: int = 128, keys: int = 128, **settings: Any
) -> Tree:
    """Flash attention on [heads, positions, width], with an online softmax."""
    heads, positions, width = q.shape

    def kernel(q: Any, k: Any, v: Any, out: Any) -> None:
        def add_block(j: Array, state: Tree) -> Tree:
            top, total, sums = state
            scores = q[...] @ k[pl.ds(j * keys, keys)].T * width**-0.5
            new_top = jnp.maximum(top, scores.max(1, keepdims=True))
            weights, decay = jnp.exp(scores - new_top), jnp.exp(top - new_top)
            total = total * decay + weights.sum(1, keepdims=True)
            return new_top, total, sums * decay + weights @ v[pl.ds(j * keys, keys)]

        first = jnp.full((queries, 1), -jnp.inf), jnp.zeros((queries, 1)), jnp.zeros((queries, width))
        _, total, sums = lax.fori_loop(0, k.shape[0] // keys, add_block, first)
        out[...] = sums / total

    block = pl.BlockSpec((None, queries, width), lambda h, i: (h, i, 0))
    head = pl.BlockSpec((None, *k.shape[1:]), lambda h, i: (h, 0, 0))
    grid = heads, pl.cdiv(positions, queries)
    return call(kernel, q, grid=grid, in_specs=[block, head, head], out_specs=block, **settings)(q, k, v)


@program()
def matmul_kernel(random: Random) -> Job:
    return tiled_matmul, matmul_plain(random)[1]


@program()
def matmul_plain(random: Random) -> Job:
    return jnp.matmul, (noise(random, 1024, 1024), noise(random, 1024, 1024))


@program()
def softmax_kernel(random: Random) -> Job:
    return row_softmax, softmax_plain(random)[1]


@program()
def softmax_plain(random: Random) -> Job:
    return jax.nn.softmax, (noise(random, 4096, 1024),)


@program()
def attention_kernel(random: Random) -> Job:
    return blocked_attention, attention_plain(random)[1]


@program()
def attention_plain(random: Random) -> Job:
    def attend(q: Array, k: Array, v: Array) -> Array:
        return jax.nn.softmax(q @ k.mT * q.shape[-1] ** -0.5) @ v

    return attend, tuple(noise(random, 8, 1024, 64) for _ in range(3))
