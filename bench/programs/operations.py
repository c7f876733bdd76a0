"""Single operations, in the types and awkward sizes that programs have."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from bench.programs.program import Job, Random, noise, program


@program()
def product_odd(random: Random) -> Job:
    return jnp.matmul, (noise(random, 997, 1013), noise(random, 1013, 751))


@program(has_64_bit_types=True, tolerance=1e-12)
def product_f64(random: Random) -> Job:
    return lambda a, b: a @ b.T, tuple(noise(random, 700, 700, dtype=np.float64) for _ in range(2))


@program(tolerance=4e-3)
def product_f16(random: Random) -> Job:
    return jnp.matmul, (noise(random, 512, 768, dtype=np.float16), noise(random, 768, 1024, dtype=np.float16))


@program(tolerance=0)
def product_int8(random: Random) -> Job:
    operands = tuple(random.integers(-128, 128, shape, np.int8) for shape in [(256, 1024), (1024, 1024)])
    return lambda a, b: jnp.matmul(a, b, preferred_element_type=jnp.int32), operands


@program(tolerance=2e-2)
def matrix_vector_bf16(random: Random) -> Job:
    return jnp.matmul, (
        noise(random, 4096, 3072, dtype=jnp.bfloat16),
        noise(random, 3072, dtype=jnp.bfloat16),
    )


@program()
def depthwise_convolution(random: Random) -> Job:
    def convolve(x: Array, kernel: Array) -> Array:
        return lax.conv_general_dilated(x, kernel, (1, 1), "SAME", feature_group_count=96)

    return convolve, (noise(random, 4, 96, 57, 57), noise(random, 96, 1, 7, 7))


@program()
def attention(random: Random) -> Job:
    return jax.nn.dot_product_attention, tuple(noise(random, 1, 1024, 8, 64) for _ in range(3))


@program()
def layer_norm_odd(random: Random) -> Job:
    def normalise(x: Array, gain: Array, bias: Array) -> Array:
        return jax.nn.standardize(x) * gain + bias

    return normalise, (noise(random, 3001, 999), noise(random, 999), noise(random, 999))


@program()
def running_sums(random: Random) -> Job:
    return lambda image: image.cumsum(0).cumsum(1), (noise(random, 1080, 1920),)


@program(tolerance=0)
def sort_rows(random: Random) -> Job:
    return jnp.sort, (noise(random, 300, 1000),)


@program(tolerance=0)
def histogram(random: Random) -> Job:
    return lambda x: jnp.bincount(x, length=1000), (random.integers(0, 1000, 2_000_000, np.int32),)


@program()
def spectrogram(random: Random) -> Job:
    def transform(signal: Array) -> Array:
        frames = signal[160 * jnp.arange(2998)[:, None] + jnp.arange(400)]
        return jnp.abs(jnp.fft.rfft(frames * jnp.hanning(400)))

    return transform, (noise(random, 480_000),)
