"""One program with every kind of kernel, each large enough to be split between threads.

As a script, it runs the program under the process's options and saves the results in a given file.
"""

import sys

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

MATRIX = np.random.default_rng(0).standard_normal((331, 517), np.float32)


def recurrent(x):
    def step(state, row):
        hidden, before = state
        return (jnp.tanh(hidden @ x[:200, :200] / 14 + row[:200]), hidden), (hidden * before).sum()

    return lax.scan(step, (x[:24, :200], x[24:48, :200]), x[:9])[1]


def program(x):
    flat, half = x.ravel(), x.astype(jnp.bfloat16)
    images, kernel = flat[:150_000].reshape(4, 50, 50, 15), flat[:2700].reshape(3, 3, 15, 20)
    labels = jnp.arange(len(x)) * 7 % 13
    places = jnp.arange(x.size) * 7919 % 40_009
    heads = flat[:76_800].reshape(1, 300, 4, 64)

    def convolve(images, kernel, **options):
        return lax.conv_general_dilated(
            images, kernel, (2, 1), "SAME", None, None, ("NHWC", "HWIO", "NHWC"), **options
        )

    return dict(
        map=jnp.exp(-x * x) * jnp.sin(x) + jnp.abs(x) ** 1.3,
        transpose=x[:, :331] + x[:, :331].T,
        stencil=lax.fori_loop(0, 3, lambda _, u: (jnp.roll(u, 1, 0) + jnp.roll(u, 1, 1)) / 2, x),
        total=jnp.square(x).sum(),
        columns=x.var(0),
        softmax=jax.nn.softmax(x),
        argmax=x.argmax(1),
        running=(x.cumsum(0), flat.cumsum()),
        matmul=x @ x.T,
        deep_matmul=flat[:170_000].reshape(5, -1) @ flat[:170_000].reshape(-1, 5),
        matrix_vector=(x @ x[0], x[:, 0] @ x),
        narrow_matmul=jnp.matmul(half.T, half, preferred_element_type=jnp.float32),
        ragged=jax.grad(lambda *both: jnp.square(lax.ragged_dot(*both, np.int32([90, 230]))).sum(), (0, 1))(
            x[:, :300], flat[:156_000].reshape(2, 300, 260)
        ),
        half=x.astype(jnp.float16) * 3,
        convolution=jax.grad(lambda *both: jnp.square(convolve(*both)).sum(), (0, 1))(images, kernel),
        depthwise=convolve(images, kernel[:, :, :1, :15], feature_group_count=15),
        pooling=lax.reduce_window(images, 0.0, lax.add, (1, 3, 3, 1), (1, 2, 2, 1), "SAME"),
        attention=jax.nn.dot_product_attention(heads, heads[:, ::-1], heads),
        scatter=(jax.ops.segment_sum(x, labels, 13), jnp.zeros(50).at[jnp.arange(x.size) % 47].add(flat)),
        sparse=[
            jax.ops.segment_sum(updates, keys[: len(updates)], 40_000)
            for keys in (places, places // 5000 + jnp.arange(x.size) // 5, jnp.arange(x.size) // 300)
            for updates in (flat, flat[:170_000].reshape(-1, 5))
        ],
        sort=(jnp.argsort(flat), jnp.sort(x), lax.top_k(x, 9)),
        fft=jnp.fft.rfft2(x[:320, :512]),
        random=jax.random.normal(jax.random.key(0), x.shape),
        recurrent=jax.grad(lambda x: recurrent(x).sum())(x),
    )


def results():
    leaves = jax.tree.leaves_with_path(jax.jit(program)(MATRIX))
    return {jax.tree_util.keystr(path): np.asarray(leaf) for path, leaf in leaves}


if __name__ == "__main__":
    np.savez(sys.argv[1], **results())
