"""What GPUs' drivers do and PoCL does not, on the stand-in driver."""

from conftest import runs_once
from stand_in import H100, RTX_4060

pytestmark = runs_once


def test_each_device_gets_its_own_commands(stand_in):
    script = """
        x = jax.device_put(np.arange(5, dtype="f"), jax.devices()[1])
        mark()
        print(jax.devices()[1].device_kind, -x)
        mark()
    """
    outcome = stand_in.python(script, gpus=[H100, RTX_4060])
    assert "RTX 4060 [-0. -1. -2. -3. -4.]" in outcome.stdout
    assert [launch.device for launch in outcome.calls.marked.launches] == [1]
    assert outcome.calls.marked.waits
