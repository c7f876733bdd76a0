"""The layers in plain JAX."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jax import lax

from bench.models.architectures import Convolution, Dense, Experts, Network, Norm, Tensor


class JaxLayers:
    def dense(self, x: Tensor, layer: Dense) -> Tensor:
        return x @ layer.matrix + layer.bias

    def layer_norm(self, x: Tensor, layer: Norm) -> Tensor:
        return jax.nn.standardize(x, epsilon=1e-5) * layer.gain + layer.bias

    def convolve(self, x: Tensor, layer: Convolution, stride: int = 1) -> Tensor:
        size, _, inputs, _ = layer.kernel.shape
        return layer.bias + lax.conv_general_dilated(
            x,
            layer.kernel,
            (stride, stride),
            [(size // 2, size // 2)] * 2,
            dimension_numbers=("NHWC", "HWIO", "NHWC"),
            feature_group_count=x.shape[3] // inputs,
        )

    def max_pool(self, x: Tensor) -> Tensor:
        padding = (0, 0), (1, 1), (1, 1), (0, 0)
        return lax.reduce_window(x, -jnp.inf, lax.max, (1, 3, 3, 1), (1, 2, 2, 1), padding)

    def gelu(self, x: Tensor) -> Tensor:
        return jax.nn.gelu(x, approximate=False)

    def relu(self, x: Tensor) -> Tensor:
        return jax.nn.relu(x)

    def relu6(self, x: Tensor) -> Tensor:
        return jax.nn.relu6(x)

    def attend(self, query: Tensor, key: Tensor, value: Tensor, is_causal: bool = False) -> Tensor:
        return jax.nn.dot_product_attention(query, key, value, is_causal=is_causal)

    def mix_experts(self, x: Tensor, layer: Experts, chosen_count: int) -> Tensor:
        scores, experts = lax.top_k(x @ layer.router, chosen_count)
        by_expert = jnp.argsort(experts.reshape(-1))
        tokens = by_expert // chosen_count
        sizes = jnp.bincount(experts.reshape(-1), length=len(layer.up))
        y = lax.ragged_dot(self.relu(lax.ragged_dot(x[tokens], layer.up, sizes)), layer.down, sizes)
        return jnp.zeros_like(x).at[tokens].add(y * jax.nn.softmax(scores).reshape(-1, 1)[by_expert])

    def gradient(self, loss: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
        return jax.grad(loss)(x)


def on_trivet(network: Network) -> Callable[[], Tensor]:
    function, *arguments = network
    compiled, placed = jax.jit(partial(function, JaxLayers())), jax.device_put(arguments)
    return lambda: compiled(*placed).block_until_ready()
