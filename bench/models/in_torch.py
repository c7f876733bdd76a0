"""The layers in PyTorch, and the runtimes that take its models through ONNX."""

import io
import os
from collections.abc import Callable

import jax
import numpy as np
import torch
from torch.nn import functional

from bench.models.architectures import Convolution, Dense, Experts, Network, Norm, Tensor
from bench.programs.program import Tree

THREADS = len(os.sched_getaffinity(0))


class TorchLayers:
    """An image is the same memory as PyTorch's channels_last, so its permutations copy nothing."""

    def dense(self, x: Tensor, layer: Dense) -> Tensor:
        return functional.linear(x, *layer)

    def layer_norm(self, x: Tensor, layer: Norm) -> Tensor:
        return functional.layer_norm(x, layer.gain.shape, *layer)

    def convolve(self, x: Tensor, layer: Convolution, stride: int = 1) -> Tensor:
        _, inputs, size, _ = map(int, layer.kernel.shape)
        groups = int(x.shape[3]) // inputs
        return functional.conv2d(x.permute(0, 3, 1, 2), *layer, stride, size // 2, 1, groups).permute(
            0, 2, 3, 1
        )

    def max_pool(self, x: Tensor) -> Tensor:
        return functional.max_pool2d(x.permute(0, 3, 1, 2), 3, 2, 1).permute(0, 2, 3, 1)

    def gelu(self, x: Tensor) -> Tensor:
        return functional.gelu(x)

    def relu(self, x: Tensor) -> Tensor:
        return functional.relu(x, inplace=True)

    def relu6(self, x: Tensor) -> Tensor:
        return functional.relu6(x, inplace=True)

    def attend(self, query: Tensor, key: Tensor, value: Tensor, is_causal: bool = False) -> Tensor:
        by_head = (x.transpose(1, 2) for x in (query, key, value))
        return functional.scaled_dot_product_attention(*by_head, is_causal=is_causal).transpose(1, 2)

    def mix_experts(self, x: Tensor, layer: Experts, chosen_count: int) -> Tensor:
        scores, experts = torch.topk(x @ layer.router, chosen_count)
        shares, mixed = torch.softmax(scores, 1), torch.zeros_like(x)
        for expert in set(experts.flatten().tolist()):
            places = torch.nonzero(experts == expert, as_tuple=True)
            y = self.relu(x[places[0]] @ layer.up[expert]) @ layer.down[expert]
            mixed.index_add_(0, places[0], y * shares[places][:, None])
        return mixed

    def gradient(self, loss: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
        x = x.detach().requires_grad_()
        return torch.autograd.grad(loss(x), x)[0]


def in_torch_layout(layer: Tree) -> Tree:
    if isinstance(layer, Dense):
        return Dense(torch.tensor(layer.matrix).T.contiguous(), torch.tensor(layer.bias))
    if isinstance(layer, Convolution):
        kernel = torch.tensor(layer.kernel).permute(3, 2, 0, 1).contiguous(memory_format=torch.channels_last)
        return Convolution(kernel, torch.tensor(layer.bias))
    return torch.tensor(layer)


class Module(torch.nn.Module):
    def __init__(self, network: Network) -> None:
        super().__init__()
        self.function, weights, example = network
        self.weights = jax.tree.map(
            in_torch_layout, weights, is_leaf=lambda x: isinstance(x, Dense | Convolution)
        )
        self.example = torch.tensor(example)

    def forward(self, x: Tensor) -> Tensor:
        return self.function(TorchLayers(), self.weights, x)


def on_pytorch(network: Network) -> Callable[[], Tensor]:
    torch.set_num_threads(THREADS)
    module = Module(network)
    return lambda: module(module.example)


def exported(network: Network) -> bytes:
    module, file = Module(network).eval(), io.BytesIO()
    torch.onnx.export(module, (module.example,), file, input_names=["x"], opset_version=17, dynamo=False)
    return file.getvalue()


def on_onnx_runtime(network: Network) -> Callable[[], np.ndarray]:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = THREADS
    session = onnxruntime.InferenceSession(exported(network), settings, providers=["CPUExecutionProvider"])
    return lambda: session.run(None, {"x": network[2]})[0]


def on_openvino(network: Network) -> Callable[[], np.ndarray]:
    import openvino

    core = openvino.Core()
    settings = {
        "INFERENCE_NUM_THREADS": THREADS,
        "INFERENCE_PRECISION_HINT": "f32",
        "PERFORMANCE_HINT": "LATENCY",
    }
    compiled = core.compile_model(core.read_model(exported(network)), "CPU", settings)
    return lambda: compiled(network[2])[0]
