"""Programs whose cost is all in calling or compiling them."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from bench.programs.program import Job, Random, Tree, noise, program, weights


@program()
def tiny_call(random: Random) -> Job:
    return lambda x, y: 2 * x + y, (noise(random, 8), noise(random, 8))


@program(is_eager=True)
def eager_operations(random: Random) -> Job:
    """Each op is compiled at its first call, so the compile time is that of the first calls together."""

    def explore(x: Array) -> Tree:
        centred = x - x.mean(0)
        covariance = centred.T @ centred / len(x)
        order = jnp.argsort(jnp.diag(covariance))
        scores = jnp.where(centred > 0, jnp.exp(-centred), jnp.sqrt(jnp.abs(centred)))
        return jnp.concatenate([scores[::2, order], covariance]).cumsum(1).max(0)

    return explore, (noise(random, 30, 7),)


def recurrence(random: Random, steps: int, is_unrolled: bool) -> Job:
    """The gradient through a small recurrent cell, whose steps are either written out or left as a loop."""

    def loss(matrix: Array, state: Array) -> Array:
        def step(_: int, state: Array) -> Array:
            return state + 0.002 * (jax.nn.sigmoid(state @ matrix) - state)

        if is_unrolled:
            for index in range(steps):
                state = step(index, state)
        else:
            state = lax.fori_loop(0, steps, step, state)
        return state @ state

    return jax.grad(loss), (weights(random, 20, 20), noise(random, 20))


@program()
def unrolled_recurrence(random: Random) -> Job:
    return recurrence(random, 16, is_unrolled=True)
