"""Random programs against JAX's CPU backend. DIFFERENTIAL_SEEDS=first:last runs other seeds, or more."""

import os

import jax
import numpy as np
import pytest
import random_programs

pytestmark = pytest.mark.gpu_schedule

QUICK = "0:60" if os.environ.get("TRIVET_DEVICES", "cpu") == "cpu" else "0:15"
SEEDS = range(*map(int, os.environ.get("DIFFERENTIAL_SEEDS", QUICK).split(":")))


def wide(array):
    return np.asarray(array, np.float64)


@pytest.mark.parametrize("seed", SEEDS)
def test_random_program(seed):
    function, data = random_programs.make(seed)
    compiled = jax.jit(function)
    got = compiled(data)
    cpu = jax.devices("cpu")[0]
    want = compiled(jax.device_put(data, cpu))
    if not all(np.array_equal(wide(a), wide(b), equal_nan=True) for a, b in zip(got, want, strict=True)):
        # XLA's fused code is sometimes wrong about NaNs, so its ops, run one by one, decide a mismatch.
        with jax.default_device(cpu):
            want = function(jax.device_put(data, cpu))
    for ours, theirs in zip(got, want, strict=True):
        assert ours.device.platform == "trivet"
        assert theirs.device.platform == "cpu"
        assert ours.dtype == theirs.dtype
        np.testing.assert_array_equal(wide(ours), wide(theirs))
