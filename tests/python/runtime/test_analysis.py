"""What a compiled function tells about itself, and the options that it is compiled with."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

pytestmark = pytest.mark.newest_jax

A = np.ones((30, 40), np.float32)
B = np.ones((40, 50), np.float32)


def flops(function, *arguments):
    return jax.jit(function).lower(*arguments).compile().cost_analysis()["flops"]


def test_flops_of_matmuls_sums_and_counted_loops():
    assert flops(jnp.matmul, A, B) == 2 * 30 * 40 * 50
    assert flops(lambda a: (a * a + a).sum(1), A) == 3 * A.size
    assert flops(lambda a: lax.fori_loop(0, 7, lambda _, a: jnp.sin(a), a), A) == 7 * A.size
    assert flops(jnp.transpose, A) == 0


def test_bytes_accessed_count_what_kernels_touch_and_need_no_compile_call():
    def accessed(function):
        return jax.jit(function).lower(large).cost_analysis()["bytes accessed"] / large.nbytes

    large = np.ones((1024, 1024), np.float32)
    assert accessed(lambda a: jnp.sin(a) * a) == 2
    assert accessed(lambda a: a[:256] + 1) == 0.5
    seven, nine = (accessed(partial(lax.fori_loop, 0, n, lambda _, a: jnp.sin(a))) for n in (7, 9))
    assert seven <= 18.02  # a tile of the state is copied in and out
    assert nine - seven == pytest.approx(4, abs=0.01)
    assert accessed(lambda a: lax.cond(a[0, 0] > 0, jnp.sin, jnp.cos, a)) == pytest.approx(2, abs=1e-4)


def test_memory_analysis_adds_up():
    def program(a, b):
        return a + 1, jnp.tanh(a @ b) @ b.T

    a, b = np.tile(A, (10, 10)), np.tile(B, (10, 10))  # or their matmul might stay in a kernel's scratch
    memory = jax.jit(program, donate_argnums=0).lower(a, b).compile().memory_analysis()
    assert memory.argument_size_in_bytes == a.nbytes + b.nbytes
    assert memory.output_size_in_bytes == 2 * a.nbytes
    assert memory.alias_size_in_bytes == a.nbytes
    assert memory.temp_size_in_bytes >= (a @ b).nbytes
    assert memory.generated_code_size_in_bytes > 0
    assert memory.peak_memory_in_bytes >= 2 * a.nbytes + b.nbytes + memory.temp_size_in_bytes


@pytest.mark.parametrize("donated", [(), 0])
def test_a_loop_works_in_its_results(donated):
    def program(state):
        return lax.fori_loop(0, 7, lambda _, s: (jnp.sin(s[0]), s[1] * 2), state)

    function, large = jax.jit(program, donate_argnums=donated), jax.ShapeDtypeStruct((3000, 3000), np.float32)
    assert function.lower((large, large)).compile().memory_analysis().temp_size_in_bytes < 1_000_000
    assert (np.asarray(function((jnp.ones((500, 500)), jnp.ones((500, 500))))[1]) == 128).all()


def test_options_for_xla_are_accepted_and_others_refused():
    assert jax.jit(jnp.negative, compiler_options={"xla_cpu_enable_fast_math": True})(1) == -1
    with pytest.raises(jax.errors.JaxRuntimeError, match="No such compile option: 'threads'"):
        jax.jit(jnp.negative, compiler_options={"threads": 2})(1)
