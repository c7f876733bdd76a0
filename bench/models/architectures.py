"""The models, written once against `Layers`, which each framework implements with its own best ops."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np

from bench.programs.program import Random, Tree, noise, weights

Tensor = Any  # of either framework


class Dense(NamedTuple):
    matrix: Tensor  # [input, output]
    bias: Tensor


class Norm(NamedTuple):
    gain: Tensor
    bias: Tensor


class Convolution(NamedTuple):
    """With its batch normalisation folded in."""

    kernel: Tensor  # [height, width, input of a group, output]
    bias: Tensor


class Experts(NamedTuple):
    router: Tensor  # [input, expert]
    up: Tensor  # [expert, input, hidden]
    down: Tensor  # [expert, hidden, output]


class Layers(Protocol):
    """Sequences are [batch, position, ...], and images [batch, height, width, channel]."""

    def dense(self, x: Tensor, layer: Dense) -> Tensor: ...
    def layer_norm(self, x: Tensor, layer: Norm) -> Tensor: ...
    def convolve(self, x: Tensor, layer: Convolution, stride: int = 1) -> Tensor: ...
    def max_pool(self, x: Tensor) -> Tensor: ...
    def gelu(self, x: Tensor) -> Tensor: ...
    def relu(self, x: Tensor) -> Tensor: ...
    def relu6(self, x: Tensor) -> Tensor: ...
    def attend(self, query: Tensor, key: Tensor, value: Tensor, is_causal: bool = False) -> Tensor: ...
    def mix_experts(self, x: Tensor, layer: Experts, chosen_count: int) -> Tensor: ...
    def gradient(self, loss: Callable[[Tensor], Tensor], x: Tensor) -> Tensor: ...


# A function of the layers, the weights and the input; then the weights and the input.
Network = tuple[Callable[[Layers, Tree, Tensor], Tensor], Tree, np.ndarray]


def dense(random: Random, inputs: int, outputs: int) -> Dense:
    return Dense(weights(random, inputs, outputs), noise(random, outputs, spread=0.1))


def norm(random: Random, width: int) -> Norm:
    return Norm(1 + noise(random, width, spread=0.1), noise(random, width, spread=0.1))


def convolution(random: Random, size: int, inputs: int, outputs: int) -> Convolution:
    return Convolution(weights(random, size, size, inputs, outputs), noise(random, outputs, spread=0.1))


def bert(random: Random, width: int, depth: int, length: int, heads: int = 12) -> Network:
    def encode(layers: Layers, model: Tree, tokens: Tensor) -> Tensor:
        x = layers.layer_norm(model["words"][tokens] + model["positions"], model["norm"])
        for projections, (up, down), norms in model["blocks"]:
            parts = (layers.dense(x, part).reshape(1, length, heads, -1) for part in projections[:3])
            attended = layers.attend(next(parts), next(parts), next(parts)).reshape(1, length, width)
            x = layers.layer_norm(x + layers.dense(attended, projections[3]), norms[0])
            x = layers.layer_norm(x + layers.dense(layers.gelu(layers.dense(x, up)), down), norms[1])
        return x

    blocks = [
        (
            [dense(random, width, width) for _ in range(4)],
            [dense(random, width, 4 * width), dense(random, 4 * width, width)],
            [norm(random, width), norm(random, width)],
        )
        for _ in range(depth)
    ]
    words, positions = noise(random, 30522, width), noise(random, length, width)
    model = dict(words=words, positions=positions, norm=norm(random, width), blocks=blocks)
    return encode, model, random.integers(0, len(words), (1, length), np.int32)


def resnet50(random: Random) -> Network:
    def classify(layers: Layers, model: Tree, x: Tensor) -> Tensor:
        x = layers.max_pool(layers.relu(layers.convolve(x, model["stem"], 2)))
        for stage, blocks in enumerate(model["stages"]):
            for number, (narrow, spatial, widen, shortcut) in enumerate(blocks):
                stride = 2 if stage and not number else 1
                y = layers.relu(layers.convolve(layers.relu(layers.convolve(x, narrow)), spatial, stride))
                x = layers.relu(
                    layers.convolve(y, widen) + (layers.convolve(x, shortcut, stride) if shortcut else x)
                )
        return layers.dense(x.mean((1, 2)), model["head"])

    def block(inputs: int, width: int) -> Tree:
        sizes = (1, inputs, width), (3, width, width), (1, width, 4 * width)
        shortcut = convolution(random, 1, inputs, 4 * width) if inputs != 4 * width else None
        return *(convolution(random, *size) for size in sizes), shortcut

    stages = [
        [block(inputs, width), *(block(4 * width, width) for _ in range(count - 1))]
        for inputs, width, count in [(64, 64, 3), (256, 128, 4), (512, 256, 6), (1024, 512, 3)]
    ]
    model = dict(stem=convolution(random, 7, 3, 64), stages=stages, head=dense(random, 2048, 1000))
    return classify, model, noise(random, 1, 224, 224, 3)


def mobilenet_v2(random: Random) -> Network:
    widths = [32, 16, *[24] * 2, *[32] * 3, *[64] * 4, *[96] * 3, *[160] * 3, 320]
    strided_blocks = 1, 3, 6, 13

    def classify(layers: Layers, model: Tree, x: Tensor) -> Tensor:
        x = layers.relu6(layers.convolve(x, model["stem"], 2))
        for number, (expand, depthwise, project) in enumerate(model["blocks"]):
            y = layers.relu6(layers.convolve(x, expand)) if expand else x
            y = layers.relu6(layers.convolve(y, depthwise, 2 if number in strided_blocks else 1))
            y = layers.convolve(y, project)
            x = x + y if widths[number] == widths[number + 1] else y
        return layers.dense(layers.relu6(layers.convolve(x, model["last"])).mean((1, 2)), model["head"])

    def block(number: int) -> Tree:
        inputs = widths[number]
        hidden = 6 * inputs if number else inputs
        expand = convolution(random, 1, inputs, hidden) if number else None
        return expand, convolution(random, 3, 1, hidden), convolution(random, 1, hidden, widths[number + 1])

    model = dict(stem=convolution(random, 3, 3, 32), blocks=[block(i) for i in range(len(widths) - 1)])
    model |= dict(last=convolution(random, 1, 320, 1280), head=dense(random, 1280, 1000))
    return classify, model, noise(random, 1, 224, 224, 3)


def causal_attention(random: Random, is_gradient: bool) -> Network:
    def attend(layers: Layers, _: Tree, x: Tensor) -> Tensor:
        return layers.attend(x[0], x[1], x[2], is_causal=True)

    def differentiate(layers: Layers, _: Tree, x: Tensor) -> Tensor:
        return layers.gradient(lambda x: (attend(layers, None, x) ** 2).sum(), x)

    return differentiate if is_gradient else attend, None, noise(random, 3, 1, 2048, 12, 64)


def mixture_of_experts(random: Random, tokens: int) -> Network:
    """A layer of Switch Transformer's base size with 8 experts, of which a token takes two."""
    width, hidden, count = 768, 3072, 8
    up, down = (
        noise(random, count, *shape, spread=shape[0] ** -0.5) for shape in [(width, hidden), (hidden, width)]
    )
    model = Experts(weights(random, width, count), up, down)
    return lambda layers, model, x: layers.mix_experts(x, model, 2), model, noise(random, tokens, width)


@dataclass(frozen=True)
class Architecture:
    build: Callable[[Random], Network]
    is_exportable: bool = True  # to ONNX, by tracing


ARCHITECTURES = {
    "bert_base": Architecture(partial(bert, width=768, depth=12, length=128)),
    "minilm_query": Architecture(partial(bert, width=384, depth=6, length=16)),
    "resnet50": Architecture(resnet50),
    "mobilenet_v2": Architecture(mobilenet_v2),
    "causal_attention": Architecture(partial(causal_attention, is_gradient=False), False),
    "causal_attention_gradient": Architecture(partial(causal_attention, is_gradient=True), False),
    "experts_256_tokens": Architecture(partial(mixture_of_experts, tokens=256), False),
    "experts_1_token": Architecture(partial(mixture_of_experts, tokens=1), False),
}
