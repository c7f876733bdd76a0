"""What PyTorch/XLA needs of Trivet. Only the last test needs it installed; see docs/guide/installing.md."""

import math
import os
import tomllib
from importlib.metadata import entry_points

import numpy as np
import pytest

X = np.array([[0.5, -0.25, 0.75], [0.125, 0.875, -0.5]], np.float32)


def call(target, attributes=""):
    settings = f'call_target_name = "mhlo.{target}", mhlo.attributes = {{{attributes}}}'
    return f'"stablehlo.custom_call"(%0) {{{settings}}}'


def test_ops_that_xla_exports_as_custom_calls(run_ops):
    names = ["acos", "asin", "asinh", "atanh", "cosh", "erf", "sinh", "tan"]
    ops = [*map(call, names), call("acosh").replace("%0", "%1"), call("topk", "k = 2 : i64, largest = true")]
    indices = np.array([[2, 0], [1, 0]], np.int32)
    expected = [[np.vectorize(getattr(math, name))(X).astype(np.float32)] for name in names]
    expected += [[np.arccosh(X + 2)], [np.take_along_axis(X, indices, 1), indices]]
    for found, wanted in zip(run_ops(ops, [X, X + 2], expected), expected, strict=True):
        np.testing.assert_allclose(found, wanted, rtol=1e-6)


@pytest.mark.parametrize(
    ("op", "results"),
    [
        (call("erf"), [X[0]]),
        (call("topk", "k = 3 : i64, largest = false"), [X, X.astype(np.int32)]),
        (call("topk", "k = 2 : i64"), [X, X.astype(np.int32)]),
    ],
)
def test_misuses_of_them_are_refused(run_ops, op, results):
    with pytest.raises(AssertionError, match=r"mhlo\.\w+ (takes|gives)"):
        run_ops([op], [X], [results])


def test_build_folder_has_the_entry_point_that_gets_installed(root):
    declared = tomllib.loads((root / "pyproject.toml").read_text())["project"]["entry-points"]
    assert entry_points(group="torch_xla.plugins")["trivet"].value == declared["torch_xla.plugins"]["trivet"]


@pytest.mark.skipif(
    "TORCH_XLA_PYTHON" not in os.environ, reason="TORCH_XLA_PYTHON names no Python with torch-xla"
)
def test_pytorch_trains_as_on_its_own_cpu(run):
    script = """
import copy, torch, torch_xla
from torch import nn
torch.manual_seed(0)
layer = nn.TransformerEncoderLayer(16, 2, 32, 0.0, "gelu", batch_first=True)
model = nn.Sequential(nn.Conv1d(4, 4, 3), nn.BatchNorm1d(4), layer, nn.Flatten(), nn.Linear(64, 10))
inputs, labels = torch.randn(8, 4, 18), torch.randint(10, (8,))
def losses(device):
    trained = copy.deepcopy(model).to(device)
    optimizer = torch.optim.SGD(trained.parameters(), 0.05, momentum=0.9)
    for _ in range(5):
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(trained(inputs.to(device)), labels.to(device))
        loss.backward()
        optimizer.step()
        torch_xla.sync()
        yield loss.item()
torch.testing.assert_close(list(losses("xla")), list(losses("cpu")), rtol=1e-4, atol=0)
assert torch_xla.real_devices()[0] == "TRIVET:0"
"""
    run(os.environ["TORCH_XLA_PYTHON"], "-c", script, PJRT_DEVICE="TRIVET", XLA_FLAGS="")
