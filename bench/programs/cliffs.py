"""Patterns that each need an optimisation of their own, without which they are many times slower."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from bench.programs.program import Job, Random, Tree, noise, program, weights


@program()
def gradient_of_masked_updates(random: Random) -> Job:
    def total(states: Array, stop: Array) -> Array:
        def step(states: Array, i: Array) -> Tree:
            return jnp.where(i < stop, states.at[i].set(jnp.tanh(states[i - 1])), states), None

        return lax.scan(step, states, jnp.arange(1, len(states)))[0].sum()

    return jax.grad(total), (noise(random, 500, 32), np.int32(400))


@program()
def scanned_cache(random: Random) -> Job:
    """Decoding, with a KV cache as the inputs and outputs of a scan over the layers."""

    def decode(layers: Array, cache: Array, x: Array) -> Tree:
        def step(position: Array, state: Tree) -> Tree:
            def layer(x: Array, inputs: Tree) -> Tree:
                w, keys = inputs
                keys = keys.at[position].set(jnp.tanh(x @ w))
                return x + jax.nn.softmax(keys @ x) @ keys, keys

            return lax.scan(layer, state[0], (layers, state[1]))

        return lax.fori_loop(0, 32, step, (x, cache))

    return decode, (weights(random, 4, 64, 64), noise(random, 4, 512, 64, spread=0.1), noise(random, 64))


@program()
def image_resize(random: Random) -> Job:
    return lambda image: jax.image.resize(image, (1024, 1024, 3), "bilinear"), (noise(random, 300, 400, 3),)


@program()
def quantum_circuit(random: Random) -> Job:
    qubits = 18

    def probabilities(angles: Array) -> Array:
        state = jnp.zeros(2**qubits, jnp.complex64).at[0].set(1).reshape((2,) * qubits)
        for step, (a, b) in enumerate(angles):
            c, s, phase = jnp.cos(a), jnp.sin(a), jnp.exp(1j * b)
            gate, wire = jnp.array([[c, -s * phase], [s, c * phase]]), step % qubits
            state = jnp.moveaxis(jnp.tensordot(gate, state, (1, wire)), 0, wire)
        return jnp.abs(state.ravel()) ** 2

    return probabilities, (noise(random, 2 * qubits, 2),)


@program()
def polar_rotations(random: Random) -> Job:
    """The rotation of each particle's deformation gradient, as in a material point method."""

    def rotations(gradients: Array) -> Tree:
        u, stretches, vh = jnp.linalg.svd(gradients)
        return u @ vh, stretches

    return rotations, (np.eye(3, dtype=np.float32) + noise(random, 20_000, 3, 3, spread=0.1),)


@program()
def least_squares_tall(random: Random) -> Job:
    return lambda a, b: jnp.linalg.lstsq(a, b)[0], (noise(random, 5000, 100), noise(random, 5000))


@program()
def eigenvalues(random: Random) -> Job:
    return jnp.linalg.eigvalsh, (noise(random, 1000, 1000),)


@program()
def segment_softmax(random: Random) -> Job:
    """The keys are sorted, but not declared so."""
    count = 20_000

    def softmax(scores: Array, nodes: Array) -> Array:
        shares = jnp.exp(scores - jax.ops.segment_max(scores, nodes, count)[nodes])
        return shares / jax.ops.segment_sum(shares, nodes, count)[nodes]

    return softmax, (noise(random, 200_000), np.sort(random.integers(0, count, 200_000, np.int32)))


@program()
def particle_in_cell(random: Random) -> Job:
    corners = np.array(list(np.ndindex(2, 2, 2)))

    def deposit(positions: Array, charges: Array) -> Array:
        cells = jnp.floor(positions).astype(int)
        fractions = (positions - cells)[:, None]
        i, j, k = jnp.moveaxis((cells[:, None] + corners) % 64, -1, 0)
        shares = jnp.where(corners, fractions, 1 - fractions).prod(-1)
        return jnp.zeros((64, 64, 64)).at[i, j, k].add(charges[:, None] * shares)

    return deposit, (64 * random.random((100_000, 3), np.float32), noise(random, 100_000))


@program(has_64_bit_types=True, tolerance=1e-6)
def lorenz_ensemble(random: Random) -> Job:
    def slope(point: Array) -> Array:
        x, y, z = point
        return jnp.array([10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z])

    def runge_kutta(point: Array, _: None) -> tuple[Array, Array]:
        a = slope(point)
        b = slope(point + 0.005 * a)
        c = slope(point + 0.005 * b)
        point += 0.01 / 6 * (a + 2 * b + 2 * c + slope(point + 0.01 * c))
        return point, point

    starts = noise(random, 1000, 3, dtype=np.float64)
    return jax.vmap(lambda start: lax.scan(runge_kutta, start, length=300)[1]), (starts,)


@program(has_64_bit_types=True, tolerance=0)
def collatz_lengths(random: Random) -> Job:
    def step(state: Tree) -> Tree:
        n, length = state
        return jnp.where(n % 2 == 0, n // 2, 3 * n + 1), length + 1

    def length_from(n: Array) -> Tree:
        return lax.while_loop(lambda state: state[0] != 1, step, (n, 0))[1]

    return jax.vmap(length_from), (random.integers(1, 10**6, 10_000),)


@program(tolerance=0)
def knapsack(random: Random) -> Job:
    def consider(best: Array, item: Tree) -> tuple[Array, None]:
        weight, worth = item
        fits = jnp.arange(len(best)) >= weight
        return jnp.where(fits, jnp.maximum(best, jnp.roll(best, weight) + worth), best), None

    items = tuple(random.integers(1, 300, (2, 1000), np.int32))
    return lambda items: lax.scan(consider, jnp.zeros(5000, jnp.int32), items)[0], (items,)


@program(tolerance=0)
def board_views(random: Random) -> Job:
    def view(grid: Array, place: Array, heading: Array) -> Array:
        patch = lax.dynamic_slice(jnp.pad(grid, 3), tuple(place), (7, 7))
        return jnp.stack([jnp.rot90(patch, turns) for turns in range(4)])[heading]

    grids = random.integers(0, 12, (20_000, 13, 13), np.uint8)
    places, headings = random.integers(0, 13, (20_000, 2), np.int32), random.integers(0, 4, 20_000, np.int32)
    return jax.vmap(view), (grids, places, headings)


@program(tolerance=0)
def ising_sweep(random: Random) -> Job:
    """Each flip lowers the energy, or is forced by its draw."""

    def sweep(spins: Array, sites: Array, draws: Array) -> Array:
        def step(s: Array, inputs: Tree) -> Tree:
            (i, j), draw = inputs
            field = s[(i + 1) % 96, j] + s[i - 1, j] + s[i, (j + 1) % 96] + s[i, j - 1]
            return lax.cond(field * s[i, j] < draw, lambda: s.at[i, j].multiply(-1), lambda: s), None

        return lax.scan(step, spins, (sites, draws))[0]

    spins = random.choice(np.array([-1, 1], np.int32), (96, 96))
    return sweep, (
        spins,
        random.integers(0, 96, (30_000, 2), np.int32),
        random.integers(0, 4, 30_000, np.int32),
    )
