"""Science: grids, particles, random numbers, and long loops of small steps."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from bench.programs.program import Job, Random, Tree, noise, program


@program(has_64_bit_types=True, tolerance=1e-10)
def wave_3d_f64(random: Random) -> Job:
    def step(_: Array, fields: Tree) -> Tree:
        before, now = fields
        around = jnp.pad(now, 1)
        neighbours = sum(
            jnp.roll(around, shift, axis)[1:-1, 1:-1, 1:-1] for axis in range(3) for shift in (-1, 1)
        )
        return now, 2 * now - before + 0.1 * (neighbours - 6 * now)

    def simulate(field: Array) -> Tree:
        return lax.fori_loop(0, 20, step, (field, field))[1]

    return simulate, (noise(random, 61, 61, 61, dtype=np.float64),)


@program(tolerance=0)
def game_of_life(random: Random) -> Job:
    def step(_: Array, board: Array) -> Array:
        count = lax.reduce_window(board, np.uint8(0), lax.add, (3, 3), (1, 1), "SAME")
        return jnp.asarray((count == 3) | ((count == 4) & (board == 1)), np.uint8)

    return lambda board: lax.fori_loop(0, 30, step, board), (random.integers(0, 2, (500, 700), np.uint8),)


@program()
def lennard_jones_forces(random: Random) -> Job:
    def energy(positions: Array) -> Array:
        offsets = positions[:, None] - positions
        offsets -= 11 * jnp.round(offsets / 11)
        squares = jnp.sum(jnp.square(offsets), -1) + 1e3 * jnp.eye(len(positions))
        return jnp.sum(jnp.where(squares < 9, squares**-6 - squares**-3, 0))

    lattice = 1.1 * np.indices((10, 10, 10), np.float32).reshape(3, -1).T
    return jax.grad(energy), (lattice + noise(random, 1000, 3, spread=0.03),)


@program()
def langevin_particles(random: Random) -> Job:
    def step(x: Array, key: Array) -> tuple[Array, Array]:
        x += 0.01 * (x - x**3) + 0.1 * jax.random.normal(key, x.shape)
        return x, jnp.mean(jnp.square(x))

    def simulate(x: Array, seed: Array) -> Array:
        return lax.scan(step, x, jax.random.split(jax.random.key(seed), 100))[1]

    return simulate, (noise(random, 10_000), np.uint32(0))


@program(has_64_bit_types=True, tolerance=1e-8)
def gaussian_process_f64(random: Random) -> Job:
    def evidence(scales: Array, x: Array, y: Array) -> Array:
        distances = jnp.sum(jnp.square((x[:, None] - x) / scales), -1)
        factor = jnp.linalg.cholesky(jnp.exp(-distances / 2) + 0.1 * jnp.eye(len(x)))
        whitened = jax.scipy.linalg.solve_triangular(factor, y, lower=True)
        return jnp.sum(jnp.log(jnp.diag(factor))) + whitened @ whitened / 2

    data = noise(random, 400, 5, dtype=np.float64), noise(random, 400, dtype=np.float64)
    return jax.value_and_grad(evidence), (np.ones(5), *data)


@program(has_64_bit_types=True, tolerance=1e-6)
def adaptive_ode_f64(random: Random) -> Job:
    from jax.experimental.ode import odeint

    def van_der_pol(state: Array, _: Array, damping: Array) -> Array:
        place, speed = state
        return jnp.array([speed, damping * (1 - place**2) * speed - place])

    def solve(start: Array, damping: Array) -> Tree:
        return odeint(van_der_pol, start, jnp.linspace(0, 100, 200), damping, rtol=1e-10, atol=1e-10)

    return solve, (noise(random, 2, dtype=np.float64), np.float64(2))


@program(tolerance=0)
def viterbi(random: Random) -> Job:
    def decode(transitions: Array, emissions: Array, symbols: Array) -> Array:
        def advance(scores: Array, symbol: Array) -> tuple[Array, Array]:
            routes = scores[:, None] + transitions
            return routes.max(0) + emissions[symbol], routes.argmax(0)

        scores, choices = lax.scan(advance, jnp.zeros(len(transitions)), symbols)
        return lax.scan(lambda state, row: (row[state], state), scores.argmax(), choices, reverse=True)[1]

    return decode, (noise(random, 12, 12), noise(random, 30, 12), random.integers(0, 30, 5000, np.int32))


@program()
def newton_inverse_kinematics(random: Random) -> Job:
    def hand(angles: Array) -> Array:
        headings = jnp.cumsum(angles)
        return jnp.array([jnp.cos(headings).sum(), jnp.sin(headings).sum()])

    def reach(angles: Array, goal: Array) -> tuple[Array, Array]:
        def improve(angles: Array) -> Array:
            slopes = jax.jacfwd(hand)(angles)
            change = slopes.T @ jnp.linalg.solve(slopes @ slopes.T + 0.01 * jnp.eye(2), goal - hand(angles))
            size = jnp.linalg.norm(change)
            return angles + jnp.asarray(lax.cond(size > 0.5, lambda: change * 0.5 / size, lambda: change))

        angles = lax.while_loop(lambda angles: jnp.linalg.norm(goal - hand(angles)) > 1e-4, improve, angles)
        return angles, hand(angles)

    goals = noise(random, 500, 2, spread=0.3) + np.array([2, 1], np.float32)
    return lambda goals: lax.scan(reach, jnp.full(5, 0.5), goals)[1], (goals,)
