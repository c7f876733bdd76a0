"""Runs that complete by events, as the stand-in driver sees them."""

import pytest
from conftest import runs_once
from stand_in import H100, IRIS_XE

pytestmark = runs_once


@pytest.mark.parametrize("gpu", [H100, IRIS_XE], ids=["discrete", "integrated"])
def test_runs_that_feed_each_other_never_wait_for_the_device(stand_in, gpu):
    script = """
        def step(x, increment):
            return jax.lax.optimization_barrier(x + increment) * 3

        start = np.arange(64, dtype=np.uint32)
        for donated in [(), (0,)]:
            x, expected = jax.device_put(start), start
            compiled = jax.jit(step, donate_argnums=donated).lower(x, np.uint32(0)).compile()
            mark()
            for i in np.arange(100, dtype=np.uint32):
                x, expected = compiled(x, i), (expected + i) * 3
            np.testing.assert_array_equal(x, expected)
        mark()
    """
    calls = stand_in.python(script, gpus=[gpu]).calls.marked
    assert len(calls.launches) >= 200
    assert [call.name for call in calls.waits] == ["clEnqueueReadBuffer"] * 2
    transfers = calls.named("clEnqueueWriteBuffer") + calls.waits
    assert {call.queue for call in transfers}.isdisjoint(call.queue for call in calls.launches)


def test_a_kernel_that_dies_fails_the_runs_behind_it(stand_in):
    script = """
        negate = jax.jit(jnp.negative)
        results = [negate(np.ones(8, "f")).block_until_ready()]
        for _ in range(5):
            results.append(negate(results[-1]))
        for result in results[1:]:
            try:
                result.block_until_ready()
            except jax.errors.JaxRuntimeError as error:
                print("CL_OUT_OF_RESOURCES" in str(error))
    """
    assert stand_in.python(script, STAND_IN_DYING_LAUNCH=2).stdout == "True\n" * 5


@pytest.mark.parametrize(
    "steps",
    [
        "start(); add_handler(); libc.exit(0)",
        "on_worker(start); add_handler(); libc.exit(0)",
        "add_handler(); start(); on_worker(libc.exit, 0)",
    ],
)
def test_an_exit_waits_for_a_run_before_the_drivers_exit_handlers(stand_in, steps):
    script = f"""
        import concurrent.futures, ctypes

        libc, results = ctypes.CDLL(None), []

        def start():  # a run that takes a while, whose kernels the driver has compiled
            churn = jax.jit(lambda x: jax.lax.fori_loop(0, 1 << 22, lambda _, x: jnp.cos(x), x))
            x = churn(np.float32(1)).block_until_ready()
            mark()
            results.append(churn(x))

        def add_handler():  # it ends the process, so the log shows what came before it
            libc.on_exit(libc._exit, None)

        def on_worker(*call):
            concurrent.futures.ThreadPoolExecutor().submit(*call).result()

        jax.devices()
        {steps}
    """
    names = [call.name for call in stand_in.python(script).calls]
    after_launch = names[names.index("clEnqueueNDRangeKernel", names.index("mark")) :]
    assert "clReleaseEvent" in after_launch  # of the run's marker, once it is complete
