"""Runs seeded programs on NaNs of both signs, infinities and subnormals, and saves the bits of their results.

Usage: special_values.py FILE [COUNT]
"""

import sys

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

CONSTANTS = [1.0, -1.0, 0.0, -0.0, 2.0, -2.0, 0.5, np.inf, np.nan]
UNARY = [
    jnp.negative,
    jnp.abs,
    jnp.sqrt,
    jnp.exp,
    jnp.log,
    jnp.tanh,
    jnp.sin,
    jnp.floor,
    jnp.sign,
    jax.nn.relu,
]
UNARY += [
    lambda x: x.T,
    lambda x: jnp.where(x < 0, -x, x),
    lambda x: x.astype(jnp.float64).astype(x.dtype),
    lambda x: x.cumsum(1),
    lambda x: x - x.sum(0),
    lambda x: jnp.broadcast_to(x.max(1), x.shape),
    lambda x: lax.top_k(x, len(x))[1].astype(x.dtype),
    lambda x: lax.top_k(x, len(x))[0],
    lambda x: x.astype(jnp.bfloat16).astype(x.dtype),
]
BINARY = [jnp.add, jnp.subtract, jnp.multiply, jnp.divide, jnp.maximum, jnp.minimum, jnp.copysign] * 2
BINARY += [
    jnp.matmul,
    jnp.arctan2,
    lambda a, b: jnp.where(~(a > b), a, b),
    lambda a, b: jnp.where(a < b, a, b),
    lambda a, b: a.at[np.array([0, 1, 0])].add(b[:3]),
    lambda a, b: a.at[1].set(b[0] * -a[2]),
    lambda a, b: lax.fori_loop(0, 3, lambda _, x: -x * b, a),
    lambda a, b: lax.scan(lambda total, row: (row - total * -row, total), a[0], b)[1],
    lambda a, b: lax.cond(a[0, 0] > 0, lambda: a * -b, lambda: b + -a),
]


def operands(random, size, dtype):
    tiny = np.finfo(dtype).smallest_subnormal * 5
    specials = np.array([np.nan, -np.nan, np.inf, -np.inf, 0, -0.0, tiny, -tiny], dtype)
    ordinary = random.standard_normal((3, size, size)).astype(dtype)
    return list(
        np.where(random.random(ordinary.shape) < 0.4, random.choice(specials, ordinary.shape), ordinary)
    )


def program(seed, *values):
    random = np.random.default_rng(seed)
    values = list(values)
    for _ in range(8):
        a, b = (values[i] for i in random.integers(len(values), size=2))
        if random.random() < 0.3:
            a, b = [(a, c := jnp.full_like(b, random.choice(CONSTANTS))), (c, b)][random.integers(2)]
        if random.random() < 0.4:
            values.append(UNARY[random.integers(len(UNARY))](a))
        else:
            values.append(BINARY[random.integers(len(BINARY))](a, b))
    return values[-4:]


def conversions(x):
    """Of every value of a narrow type, which includes signalling NaNs."""
    wide = x.astype(np.float32)
    return [y.astype(to) for y in (x, wide[::-1], -wide) for to in (np.float16, np.float32, np.float64)]


def results(count):
    every_value = np.arange(2**16, dtype=np.uint16)
    for dtype in [np.float16, jnp.bfloat16, jnp.float8_e5m2]:
        yield from jax.jit(conversions)(every_value.view(dtype))
    for seed in range(count):
        inputs = operands(np.random.default_rng(seed), [3, 8, 19][seed % 3], ["f4", "f8"][seed % 4 == 0])
        yield np.array(jax.jit(program, static_argnums=0)(seed, *inputs))


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    np.savez(sys.argv[1], *results(int(sys.argv[2]) if sys.argv[2:] else 60))
