"""DLPack's versions, and imports at any moment. test_memories.py checks what is shared."""

import sys
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental.layout import Format, Layout

pytestmark = pytest.mark.newest_jax

X = np.arange(6, dtype=np.float32).reshape(2, 3)

FIRST_CALL = """
import jax, jax.numpy as jnp, numpy as np
from jax.dlpack import from_dlpack
for function in [{first}, from_dlpack]:
    array = function(np.arange(4, dtype=np.float32)[1:])
    print(array.device.platform, array.tolist())
print(jax.devices("cpu")[0].platform)
"""


@pytest.mark.parametrize(
    ("first", "platforms", "platform", "cpu"),
    [
        ("jnp.from_dlpack", "trivet", "trivet", "trivet"),
        ("from_dlpack", "trivet,cpu", "trivet", "cpu"),
        ("from_dlpack", "cpu,trivet", "cpu", "cpu"),
    ],
)
def test_import_that_starts_jax_and_import_by_name(run, first, platforms, platform, cpu):
    process = run(sys.executable, "-c", FIRST_CALL.format(first=first), JAX_PLATFORMS=platforms)
    assert process.stdout.splitlines() == [f"{platform} [1.0, 2.0, 3.0]"] * 2 + [cpu]


def test_read_only_tensor_comes_in():
    jax.devices()
    np.testing.assert_array_equal(jnp.from_dlpack(np.broadcast_to(X, (2, 2, 3))), [X, X])


def test_producer_from_before_version_1():
    jax.devices()
    old = SimpleNamespace(
        __dlpack__=lambda stream=None: X.__dlpack__(), __dlpack_device__=X.__dlpack_device__
    )
    np.testing.assert_array_equal(jnp.from_dlpack(old), X)


@pytest.mark.parametrize(
    ("version", "name"), [(None, "dltensor"), ((0, 8), "dltensor"), ((1, 0), "dltensor_versioned")]
)
def test_export_has_the_version_that_is_asked_for(version, name):
    array = jnp.asarray(X, jnp.bfloat16)
    assert f'"{name}"' in repr(array.__dlpack__(max_version=version))
    offer = SimpleNamespace(
        __dlpack__=lambda **_: array.__dlpack__(max_version=version),
        __dlpack_device__=array.__dlpack_device__,
    )
    np.testing.assert_array_equal(jnp.from_dlpack(offer), X.astype(jnp.bfloat16), strict=True)


def test_shared_export_is_read_only_and_a_copy_is_not():
    array = jax.device_put(X, jax.sharding.SingleDeviceSharding(jax.devices()[0], memory_kind="pinned_host"))
    assert not np.from_dlpack(array).flags.writeable
    assert np.from_dlpack(array, copy=True).flags.writeable


def test_import_in_a_format():
    wanted = Format(Layout((1, 0)), jax.sharding.SingleDeviceSharding(jax.devices()[0]))
    array = jax.dlpack.from_dlpack(X, wanted)
    assert (array.device, array.format.layout.major_to_minor) == (jax.devices()[0], (1, 0))
    np.testing.assert_array_equal(array, X)
