"""Programs that are large enough to fill a GPU, and loops that show what its launches cost."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from bench.programs.networks import CHANNELS_LAST, llama, llama_layers, rms_norm
from bench.programs.program import Job, Random, Tree, noise, program, weights


@program()
def large_matmul_f32(random: Random) -> Job:
    return jnp.matmul, (noise(random, 8192, 4096), noise(random, 4096, 4096))


@program(tolerance=2e-2)
def large_matmul_bf16(random: Random) -> Job:
    return jnp.matmul, tuple(noise(random, 8192, 8192, dtype=jnp.bfloat16) for _ in range(2))


@program(tolerance=0)
def large_matmul_int8(random: Random) -> Job:
    operands = tuple(random.integers(-128, 128, (8192, 8192), np.int8) for _ in range(2))
    return lambda a, b: jnp.matmul(a, b.T, preferred_element_type=jnp.int32), operands


@program()
def large_gelu(random: Random) -> Job:
    return lambda x, bias: jax.nn.gelu(x + bias), (noise(random, 16384, 8192), noise(random, 8192))


@program()
def large_softmax(random: Random) -> Job:
    return jax.nn.softmax, (noise(random, 32768, 4096),)


@program()
def large_column_variance(random: Random) -> Job:
    return lambda x: x.var(0), (noise(random, 65536, 2048),)


@program(tolerance=5e-2)
def large_attention_bf16(random: Random) -> Job:
    def attend(query: Array, key: Array, value: Array) -> Array:
        return jax.nn.dot_product_attention(query, key, value, is_causal=True)

    return attend, tuple(noise(random, 2, 4096, 16, 128, dtype=jnp.bfloat16) for _ in range(3))


@program(tolerance=2e-2)
def large_convolution_bf16(random: Random) -> Job:
    def convolve(x: Array, kernel: Array) -> Array:
        return jax.nn.relu(
            lax.conv_general_dilated(x, kernel, (1, 1), "SAME", dimension_numbers=CHANNELS_LAST)
        )

    return convolve, (
        noise(random, 64, 56, 56, 256, dtype=jnp.bfloat16),
        weights(random, 3, 3, 256, 256, dtype=jnp.bfloat16),
    )


@program()
def large_llama_gradient(random: Random) -> Job:
    def loss(layers: Tree, x: Array) -> Array:
        return jnp.mean(jnp.square(llama(layers, x)[:, :-1] - x[:, 1:]))

    layers = llama_layers(random, 2, 1152, 3072, np.float32)
    return jax.value_and_grad(loss), (layers, noise(random, 4, 1024, 1152))


@program(tolerance=5e-2)
def large_decoding_bf16(random: Random) -> Job:
    def decode(layers: Tree, x: Array) -> Array:
        def apply(x: Array, layer: Tree) -> tuple[Array, None]:
            return x + jax.nn.silu(rms_norm(x) @ layer[0]) @ layer[1], None

        return lax.scan(apply, x, layers)[0]

    shapes = [(8, 2048, 8192), (8, 8192, 2048)]
    layers = [noise(random, *shape, spread=shape[1] ** -0.5, dtype=jnp.bfloat16) for shape in shapes]
    return decode, (layers, noise(random, 1, 2048, dtype=jnp.bfloat16))


@program()
def long_recurrence(random: Random) -> Job:
    def run(matrix: Array, inputs: Array) -> Array:
        return lax.scan(lambda h, x: (jnp.tanh(h @ matrix + x), None), inputs[0], inputs)[0]

    return run, (weights(random, 1024, 1024), noise(random, 300, 64, 1024))


@program(tolerance=1e-2)
def heat_until_steady(random: Random) -> Job:
    def relax(source: Array) -> Array:
        def sweep(state: Tree) -> Tree:
            old, padded = state[0], jnp.pad(state[0], 1)
            new = source + 0.24 * (
                padded[2:, 1:-1] + padded[:-2, 1:-1] + padded[1:-1, 2:] + padded[1:-1, :-2]
            )
            return new, jnp.abs(new - old).max()

        return lax.while_loop(lambda state: state[1] > 1e-4, sweep, (source, jnp.float32(1)))[0]

    return relax, (noise(random, 2048, 2048),)


@program(tolerance=0)
def large_sort(random: Random) -> Job:
    return jnp.sort, (noise(random, 1 << 24),)


@program()
def large_fft(random: Random) -> Job:
    return lambda x: jnp.abs(jnp.fft.rfft(x)), (noise(random, 8192, 4096),)
