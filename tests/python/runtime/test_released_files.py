"""Files that earlier releases wrote, in tests/released, still load and give NumPy's answers."""

import json
import re
import shutil
import struct

import jax
import numpy as np
import pytest
from conftest import ROOT, runs_once
from jax._src.lib import xla_client
from numpy.testing import assert_allclose

import trivet as package

pytestmark = pytest.mark.newest_jax

X = np.random.default_rng(0).standard_normal((8, 8)).astype(np.float32) / 4


@pytest.fixture(params=sorted(path.parent.name for path in ROOT.glob("tests/released/*/config.json")))
def release(request):
    return ROOT / "tests/released" / request.param


def run_executable(path, devices, x):
    """Gives each result's shards."""
    executable = devices[0].client.deserialize_executable(path.read_bytes(), devices)
    results = executable.execute_sharded([x]).disassemble_into_single_device_arrays()
    return [[np.asarray(shard) for shard in result] for result in results]


def test_an_executable(release):
    (y,), (ordered,) = run_executable(release / "one_device.executable", jax.devices()[:1], jax.device_put(X))
    expected = X
    for i in range(3):
        expected = np.tanh(expected @ X) + i
    assert_allclose(y, expected, atol=1e-5)
    np.testing.assert_array_equal(ordered, np.sort(X))


@runs_once
@pytest.mark.parametrize("devices", ["cpu:4", "opencl:0*4"])
def test_an_executable_with_a_collective(release, devices):
    jax.devices()  # loads the plugin
    four = xla_client.make_c_api_client(package.PLATFORM, {"devices": devices}).devices()
    x = jax.device_put(X, jax.NamedSharding(jax.sharding.Mesh(four, "x"), jax.P("x")))
    (copies,) = run_executable(release / "four_devices.executable", four, x)
    assert_allclose(copies, [X.T @ X] * 4, atol=1e-6)


def test_an_exported_function_of_any_length(release):
    softmax = jax.export.deserialize(bytearray((release / "softmax.exported").read_bytes()))
    for rows in X[:1], X:
        assert_allclose(softmax.call(rows), np.exp(rows) / np.exp(rows).sum(1, keepdims=True), rtol=1e-5)


def test_exported_custom_calls(release):
    factorise = jax.export.deserialize(bytearray((release / "factorise.exported").read_bytes()))
    assert {"trivet.svd", "trivet.eig"} <= set(re.findall(r"trivet\.\w+", factorise.mlir_module()))
    u, s, vh, eigenvalues, symmetric, determinant = map(np.asarray, factorise.call(X))
    assert_allclose(s, np.linalg.svd(X, compute_uv=False), atol=1e-5)
    assert_allclose(u * s @ vh, X, atol=1e-5)
    assert_allclose(np.poly(eigenvalues), np.poly(X), atol=1e-5)
    assert_allclose(symmetric, np.linalg.eigvalsh(X + X.T), atol=1e-5)
    assert_allclose(determinant, np.linalg.det(X), rtol=1e-4)


def facts_of(listing):
    return dict(re.findall(r"^   (\w+): (.*)", listing, re.MULTILINE))


@runs_once
def test_a_config_file(release, trivet, monkeypatch):
    monkeypatch.delenv("TRIVET_DEVICES", raising=False)
    listing = trivet("devices", TRIVET_CONFIG=release / "config.json").stdout
    assert re.findall(r"backend: (\w+)", listing) == ["cpu", "cpu", "opencl"]
    facts = facts_of(listing)
    assert (facts["schedule"], facts["product_tile"]) == ("gpu", "16x8/2x2/4/2")


def tuning_file_name(device, driver):
    """A later version must look under the name that a release chose, which is this hash."""
    key = f"{device}\n{driver}\ngpu".encode()
    state = len(key)
    for (word,) in struct.iter_unpack("<Q", key + bytes(16 - len(key) % 8)):
        state = (state ^ word) * 0x9E3779B97F4A7C15 % 2**64
        state ^= state >> 29
    return f"{state:016x}.json"


@runs_once
def test_a_tuning_file(release, trivet, tmp_path):
    (stored,) = release.glob("tuning-*.json")
    *device, driver, _ = json.loads(stored.read_text())["device"].split("; ")
    assert stored.name == "tuning-" + tuning_file_name("; ".join(device), driver)

    command = ["devices", "--devices=opencl", "--option=opencl_schedule=gpu"]
    listing = trivet(*command, TRIVET_CACHE_DIR=tmp_path).stdout
    facts = facts_of(listing)
    assert facts["product_tile"] == "default"
    path = tmp_path / "tuning" / tuning_file_name(re.match(r"0: (.*)", listing)[1], facts["driver"])
    path.parent.mkdir(exist_ok=True)
    shutil.copy(stored, path)
    assert facts_of(trivet(*command, TRIVET_CACHE_DIR=tmp_path).stdout)["product_tile"] == "32x16/4x2/8/2"
