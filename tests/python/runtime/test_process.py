"""Ctrl-C, fork and the host's locale. Each case ends a process of its own."""

import os
import shutil
import signal
import subprocess
import sys
import textwrap

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from conftest import runs_once
from jax import lax

pytestmark = pytest.mark.newest_jax

PRELUDE = """
import os, signal, sys, threading, time
import jax, jax.numpy as jnp, numpy as np
from jax import lax

def loop(x, effect=lambda x: None):
    return lax.while_loop(lambda x: x[0] < 2, lambda x: effect(x) or jnp.sin(x), x)

def interrupt_soon():
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_REAL, 0.2)

endless, ending = jnp.asarray(np.ones(8, "f4")), jnp.asarray(np.full(8, 5, "f4"))
"""


def run_script(text, **variables):
    """Gives the exit status and the printed lines."""
    process = subprocess.run(
        [sys.executable, "-c", PRELUDE + textwrap.dedent(text)],
        env=os.environ | {"JAX_PLATFORMS": "trivet"} | variables,
        stdout=subprocess.PIPE,
        text=True,
        timeout=60,
    )
    return process.returncode, process.stdout.splitlines()


def test_every_wait_behind_an_endless_loop_can_be_interrupted():
    status, lines = run_script("""
        step, double = jax.jit(loop), jax.jit(lambda x: 2 * x)
        printing = jax.jit(lambda x: jax.debug.print("{}", x)).lower(ending).compile()
        for _ in range(3):  # so that it counts as a small program
            double(step(ending)).block_until_ready()
        result = step(endless)
        printing(result)

        def run_ahead():
            while True:
                step(result)

        def upload():
            double(np.ones(8, "f4")).block_until_ready()
            result.block_until_ready()

        for wait in [result.block_until_ready, result.tolist, lambda: np.asarray(result), upload,
                     jax.effects_barrier, run_ahead]:
            try:
                interrupt_soon()
                wait()
            except KeyboardInterrupt:
                print("interrupted", flush=True)
        raise KeyboardInterrupt
    """)
    assert (status, lines) == (-signal.SIGINT, ["interrupted"] * 6)


@runs_once
def test_a_call_that_waits_for_room_notices_a_signal_that_woke_no_sleep():
    status, _ = run_script("""
        import _thread

        step = jax.jit(loop)
        result = step(step(endless))
        signal.signal(signal.SIGINT, signal.default_int_handler)
        threading.Timer(0.2, _thread.interrupt_main).start()
        while True:
            step(result)
    """)
    assert status == -signal.SIGINT


@runs_once
def test_an_interrupt_ends_a_counted_loop_of_heavy_steps():
    status, _ = run_script("""
        x = jnp.eye(512)
        result = jax.jit(lambda x: lax.fori_loop(0, 500_000, lambda _, y: y @ x, x))(x)
        interrupt_soon()
        np.asarray(result)
    """)
    assert status == -signal.SIGINT


@runs_once
@pytest.mark.parametrize("replaced", ["none", "cpu"])  # in the place of cpu, the call itself waits
def test_an_interrupt_ends_a_loop_that_calls_back(replaced):
    script = """
        program = jax.jit(lambda x: loop(x, lambda x: jax.debug.callback(len, x)))
        program(ending).block_until_ready()
        interrupt_soon()
        program(endless).block_until_ready()
    """
    status, _ = run_script(script, TRIVET_REPLACE_BACKEND=replaced)
    assert status == -signal.SIGINT


@runs_once
def test_a_caught_interrupt_loses_no_work_and_the_exit_leaves_an_endless_loop():
    status, lines = run_script("""
        from jax.experimental import io_callback

        def goes_on(_):
            return io_callback(lambda: np.bool_(not is_caught), jax.ShapeDtypeStruct((), bool))

        is_caught = False
        result = jax.jit(lambda x: -lax.while_loop(goes_on, jnp.abs, x))(ending)
        try:
            interrupt_soon()
            np.asarray(result)
        except KeyboardInterrupt:
            is_caught = True
        print(np.asarray(result)[0])
        jax.jit(loop)(endless)
        sys.exit(3)
    """)
    assert (status, lines) == (3, ["-5.0"])


def test_an_upload_behind_a_loop_is_a_copy_too():
    count_up = jax.jit(
        lambda n: lax.while_loop(lambda s: s[0] < n, lambda s: (s[0] + 1, jnp.sin(s[1])), (0, 1.0))
    )
    count_up(1)
    source = np.arange(1000, dtype=np.float32)
    trips, _ = count_up(1_000_000)
    array = jax.device_put(source[::-1])
    source[...] = 0
    np.testing.assert_array_equal(array, np.arange(1000)[::-1])
    assert trips == 1_000_000


def test_a_forked_child_gets_an_error_and_exits():
    status, lines = run_script("""
        from jax.experimental import io_callback

        reader, writer = os.pipe()
        double = jax.jit(lambda x: 2 * x)
        ready = double(ending).block_until_ready()
        jax.random.normal(jax.random.key(0))  # several functions, which start MLIR's threads
        if ready.device.backend == "cpu":
            entered = threading.Event()
            wait = lambda x: entered.set() or os.read(reader, 1) and x
            pending = jax.jit(lambda x: io_callback(wait, x, x))(ending)
            entered.wait()  # until then the callback's thread may hold Python's import lock
        uses = [lambda: double(ready), lambda: jnp.cos(ready), lambda: jax.device_put(np.ones(3))]
        if not (child := os.fork()):
            if ready.device.backend == "cpu":
                assert np.asarray(ready)[0] == 10
                uses += [pending.block_until_ready, pending.tolist]
            else:
                uses += [ready.tolist] * 2
            for use in uses:
                try:
                    use()
                except Exception as error:
                    print("forked after Trivet had started" in str(error), flush=True)
            sys.exit(7)
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
        os.write(writer, b"x")
        print(np.asarray(double(ready))[0])
    """)
    assert (status, lines) == (0, ["True"] * 5 + ["7", "20.0"])


@runs_once
def test_fractions_under_a_comma_locale(tmp_path):
    (tmp_path / "comma").write_text(
        'LC_NUMERIC\ndecimal_point ","\nthousands_sep ""\ngrouping -1\nEND LC_NUMERIC\n'
    )
    (tmp_path / "ascii").write_text("<code_set_name> ASCII\nCHARMAP\n<U002C> \\x2c\nEND CHARMAP\n")
    if not shutil.which("localedef"):
        pytest.skip("localedef is not installed")
    subprocess.run(
        ["localedef", "-c", "-i", "./comma", "-f", "./ascii", "./xx_XX"], cwd=tmp_path, check=False
    )
    (tmp_path / "config.json").write_text('{"memory_limit": 1.5e6, "collective_timeout": 90.125}')
    script = """
        import locale
        from jaxlib import xla_client

        locale.setlocale(locale.LC_NUMERIC, "xx_XX")
        client = xla_client.make_c_api_client("trivet", {"straggler_timeout": 1.125})
        print(locale.str(0.5), client.devices()[0].memory_stats()["bytes_limit"])
    """
    found = run_script(script, LOCPATH=str(tmp_path), TRIVET_CONFIG=str(tmp_path / "config.json"))
    assert found == (0, ["0,5 1500000"])
