"""Attention as one op: the ways of writing it that are recognised, its answers, and the work that it skips.

The answers are compared with XLA:CPU's in f64. Narrow floats may be about as far from those as its own are.
"""

import os
import re
import sys
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from conftest import runs_once
from jax import lax
from numpy.testing import assert_allclose, assert_array_equal

ON_OPENCL = os.environ.get("TRIVET_DEVICES", "cpu").startswith("opencl")
QUICK_COMPILATION = {"xla_backend_optimization_level": 0, "xla_cpu_use_fusion_emitters": False}
cpu_only = pytest.mark.skipif(ON_OPENCL, reason="OpenCL runs a few cases of each kind of kernel")


def floats(*shape, seed=0):
    return np.random.default_rng((seed, *shape)).standard_normal(shape, np.float32)


def operands(rows=70, keys=100, heads=2, key_heads=2, depth=16, width=None, batch=2):
    return (
        floats(batch, rows, heads, depth, seed=1),
        floats(batch, keys, key_heads, depth, seed=2),
        floats(batch, keys, key_heads, width or depth, seed=3),
    )


def with_gradients(function, is_alone=False):
    """Unless it is alone, a matmul comes between the two passes, as the rest of a network would."""

    def both(q, k, v, *others):
        result, pull_back = jax.vjp(lambda *qkv: function(*qkv, *others), q, k, v)
        cotangent = jnp.asarray(floats(*result.shape, seed=4).astype(jnp.bfloat16), result.dtype)
        if not is_alone:
            cotangent @= jnp.eye(result.shape[-1], dtype=result.dtype)
        return result, pull_back(cotangent)

    return both


def sweeps(compiled):
    return len(re.findall(r"kernel\d+ attention", compiled.as_text()))


def as_f64(array):
    return np.asarray(array, np.float64) if jnp.issubdtype(array.dtype, jnp.floating) else array


def on_xla(function, *arguments):
    with jax.default_device(jax.devices("cpu")[0]):
        compiled = jax.jit(function, compiler_options=QUICK_COMPILATION)
        return [as_f64(leaf) for leaf in jax.tree.leaves(compiled(*arguments))]


def check(function, *arguments, most_sweeps=None, tolerance=1.5e-6):
    compiled = jax.jit(function).lower(*arguments).compile()
    # Launches cost more on OpenCL, so launch fusion may put a short sweep into a kernel of several steps.
    assert sweeps(compiled) >= 1 or (ON_OPENCL and re.search(r"kernel\d+ steps", compiled.as_text()))
    assert most_sweeps is None or ON_OPENCL or sweeps(compiled) <= most_sweeps
    with jax.enable_x64():
        exact = on_xla(function, *map(as_f64, arguments))
    if arguments[0].dtype == np.float32:
        bounds = [tolerance * np.abs(wanted).max() for wanted in exact]
    else:
        bounds = [2 * np.abs(a - b).max() for a, b in zip(on_xla(function, *arguments), exact, strict=True)]
    for got, wanted, bound in zip(jax.tree.leaves(compiled(*arguments)), exact, bounds, strict=True):
        assert_allclose(as_f64(got), wanted, rtol=0, atol=bound, equal_nan=False)


def causal(s):
    rows, keys = s.shape[-2:]
    return jnp.arange(keys) <= jnp.arange(rows)[:, None] + keys - rows


def attend(q, k, v, softmax=jax.nn.softmax, mask=lambda s: jnp.where(causal(s), s, -1e30)):
    scores = mask(jnp.einsum("bqhd,bkhd->bhqk", q, k) * q.shape[-1] ** -0.5)
    return jnp.einsum("bhqk,bkhd->bqhd", softmax(scores), v)


def by_hand(s):
    e = jnp.exp(s - s.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


def with_sink(s):
    top = lax.stop_gradient(jnp.maximum(s.max(-1, keepdims=True), 1.5))
    e = jnp.exp(s - top)
    return e * (1 / (e.sum(-1, keepdims=True) + jnp.exp(1.5 - top)))


def with_joined_sink(s, is_shifted=False):
    """As in gpt-oss: each head has one more score, which no value goes with."""
    sinks = jnp.broadcast_to(jnp.array([1.5, -0.5], s.dtype)[:, None, None], (*s.shape[:-1], 1))
    s = jnp.concatenate([sinks, s], -1)
    return jax.nn.softmax(s - s.max(-1, keepdims=True) if is_shifted else s)[..., 1:]


def with_dropout(s):
    keeps = jax.random.bits(jax.random.key(0), s.shape, jnp.uint32) % 5 > 0
    return jnp.where(keeps, jax.nn.softmax(s) / 0.8, 0)


def with_late_temperature(s):
    e = jnp.exp((s - lax.stop_gradient(s.max(-1, keepdims=True))) / 0.7)
    return e / e.sum(-1, keepdims=True)


def merged_heads(q, k, v):
    """As ported from PyTorch: the batch and the heads are one axis, but for the mask."""
    batch, rows, heads, _ = q.shape
    q, k, v = (x.swapaxes(1, 2).reshape(batch * heads, -1, x.shape[-1]) for x in (q, k, v))
    s = (q @ k.mT).reshape(batch, heads, rows, -1)
    s += jnp.where(jnp.arange(s.shape[-1]) < jnp.array([17, 90])[:, None, None, None], 0, -1e9)
    return jax.nn.softmax(s.reshape(batch * heads, rows, -1)) @ v


def keys_first(q, k, v):
    k, v = k.transpose(0, 2, 3, 1) + 1, v.transpose(0, 2, 3, 1) + 1
    e = jnp.exp(jax.nn.log_softmax(jnp.einsum("bhdk,bqhd->kbqh", k, q) / jnp.sqrt(16.0), 0))
    return jnp.einsum("bhdk,kbqh->dhqb", v, e)


def normalized_last(q, k, v):
    s = jnp.einsum("bqhd,bkhd->bqhk", q, k)
    e = jnp.exp(s - lax.stop_gradient(s.max(-1, keepdims=True)))
    return jnp.einsum("bqhk,bkhd->bqhd", e, v) / e.sum(-1)[..., None]


def two_dots(q, k, v):
    """As in multi-head latent attention, where the heads share a part of each key."""
    shared = jnp.einsum("bqhd,bkd->bhqk", q[..., :8], k[:, :, 0, 8:])
    return attend(q, k, v, mask=lambda s: s + shared)


def two_caches(q, k, v):
    """One softmax takes the scores of two sets of keys, and the mask comes after they are joined."""
    scores = jnp.concatenate([jnp.einsum("bqhd,bkhd->bhqk", q, part) for part in jnp.split(k, [52], 1)], -1)
    weights = jnp.split(jax.nn.softmax(jnp.where(causal(scores), scores / 4, -1e30)), [52], -1)
    return sum(map(partial(jnp.einsum, "bhqk,bkhd->bqhd"), weights, jnp.split(v, [52], 1)))


def alibi(s):
    distance = jnp.abs(jnp.arange(s.shape[-1]) - jnp.arange(s.shape[-2])[:, None])
    return s - jnp.array([0.5, 0.125])[:, None, None] * distance


library = jax.nn.dot_product_attention

# With the most sweeps that the result and its gradients may take.
FORMS = {
    "window": (partial(library, local_window_size=(20, 3)), 2),
    "lengths": (
        partial(library, query_seq_lengths=np.int32([70, 9]), key_value_seq_lengths=np.int32([33, 100])),
        2,
    ),
    "bias": (partial(library, bias=floats(1, 2, 70, 100), mask=floats(2, 1, 70, 100) < 1), 2),
    "by_hand": (partial(attend, softmax=by_hand), 2),
    "logsumexp": (partial(attend, softmax=lambda s: jnp.exp(s - jax.nn.logsumexp(s, -1, keepdims=True))), 2),
    "no_maximum": (partial(attend, softmax=lambda s: (e := jnp.exp(s)) / e.sum(-1, keepdims=True)), 2),
    "where": (partial(attend, softmax=lambda s: jax.nn.softmax(s, where=causal(s)), mask=lambda s: s), 2),
    "sink": (partial(attend, softmax=with_sink), 2),
    "joined_sink": (partial(attend, softmax=with_joined_sink), 2),
    "shifted_sink": (partial(attend, softmax=partial(with_joined_sink, is_shifted=True)), 3),
    "shifted_twice": (
        partial(attend, softmax=lambda s: jax.nn.softmax(s - lax.stop_gradient(s.max(-1, keepdims=True)))),
        2,
    ),
    "two_caches": (two_caches, 4),
    "dropout": (partial(attend, softmax=with_dropout), 2),
    "late_temperature": (partial(attend, softmax=with_late_temperature), 3),
    "soft_cap": (partial(attend, mask=lambda s: jnp.where(causal(s), 2 * jnp.tanh(s / 2), -jnp.inf)), 2),
    "alibi": (partial(attend, mask=alibi), 2),
    "merged_heads": (merged_heads, 2),
    "keys_first": (keys_first, 2),
    "normalized_last": (normalized_last, 2),
    "two_dots": (two_dots, 2),
    "checkpoint": (jax.checkpoint(attend), 3),
}


@cpu_only
@pytest.mark.parametrize("name", FORMS)
def test_forms(name):
    function, most_sweeps = FORMS[name]
    check(with_gradients(function), *operands(), most_sweeps=most_sweeps)


SHAPES = [
    pytest.param(dict(rows=1, keys=700, heads=6, depth=32, batch=1), id="decoding"),
    pytest.param(dict(rows=203, keys=203, heads=4, depth=24, width=5, batch=1), id="grouped"),
    pytest.param(dict(rows=70, keys=90, heads=1, key_heads=1, depth=48, width=56, batch=1), id="vectors"),
    pytest.param(dict(rows=1, keys=48, depth=32), id="one_row", marks=cpu_only),
    pytest.param(dict(rows=7, keys=531, depth=3, batch=1), id="short_heads", marks=cpu_only),
    pytest.param(
        dict(rows=401, keys=450, heads=1, key_heads=1, depth=8, batch=1), id="parts", marks=cpu_only
    ),
    pytest.param(dict(rows=49, keys=270, depth=260, width=136, batch=1), id="long_heads", marks=cpu_only),
]


def grouped(q, k, v, last_key):
    s = jnp.einsum("bqhgd,bkhd->bhgqk", q.reshape(*q.shape[:2], k.shape[2], -1, q.shape[3]), k)
    s *= q.shape[3] ** -0.5
    s = jnp.where(jnp.arange(k.shape[1]) <= last_key[:, None], s, -1e30)
    return jnp.einsum("bhgqk,bkhd->bqhgd", jax.nn.softmax(s), v)


@pytest.mark.gpu_schedule
@pytest.mark.parametrize("shape", SHAPES)
def test_shapes(shape):
    last_key = np.arange(shape["rows"], dtype=np.int32) + (shape["keys"] - shape["rows"]) * 3 // 4
    function = with_gradients(grouped) if shape["rows"] > 1 else grouped
    check(function, *operands(**shape), last_key, most_sweeps=2)


@cpu_only
def test_matmuls_with_a_batch_of_one():
    def function(q, k, v):
        s = q @ k.mT / 4
        return jax.nn.softmax(jnp.where(causal(s), s, -1e30)) @ v

    check(with_gradients(function), *(floats(1, 2, 100, 16, seed=seed) for seed in range(3)), most_sweeps=2)


@cpu_only
@pytest.mark.parametrize("dtype", [jnp.bfloat16, jnp.float16])
def test_narrow_floats(dtype):
    arguments = [x.astype(dtype) for x in operands()]
    masked = partial(
        attend,
        softmax=by_hand if dtype == jnp.float16 else jax.nn.softmax,
        mask=lambda s: jnp.where(causal(s), s, -3e4),
    )
    check(with_gradients(masked), *arguments, most_sweeps=2)
    if dtype == jnp.bfloat16:  # XLA:CPU lacks the other's dot algorithm
        check(with_gradients(partial(library, is_causal=True)), *arguments, most_sweeps=2)


def numpy_attention(q, k, v, mask):
    s = mask(np.einsum("bqhd,bkhd->bhqk", as_f64(q), as_f64(k)) * q.shape[-1] ** -0.5)
    with np.errstate(invalid="ignore"):
        e = np.exp(s - s.max(-1, keepdims=True))
        return np.einsum("bhqk,bkhd->bqhd", e / e.sum(-1, keepdims=True), as_f64(v))


@cpu_only
def test_f64():
    arguments = list(map(as_f64, operands()))
    with jax.enable_x64():
        compiled = jax.jit(partial(attend, mask=lambda s: s)).lower(*arguments).compile()
        assert sweeps(compiled) == 1
        assert_allclose(compiled(*arguments), numpy_attention(*arguments, lambda s: s), rtol=0, atol=1e-14)


@pytest.mark.gpu_schedule
@pytest.mark.parametrize("rows", [2, pytest.param(100, marks=cpu_only)])
def test_rows_that_the_mask_hides_or_outweighs(rows):
    """A finite mask value gives a uniform row, and beats visible scores that are lower still."""
    q, k, v = operands(rows=rows, keys=600)
    keys = np.arange(600)
    sees = (keys >= 250) & (keys < 290) & (np.arange(rows) % 60 != 1)[:, None]
    function = jax.jit(
        lambda q, k, v, low, hidden: attend(q, k, v, mask=lambda s: jnp.where(sees, s + low, hidden))
    )
    for low, hidden in [(0, -1e30), (0, -np.inf), (-3e4, -1e4), (-np.inf, -1e9)]:
        wanted = numpy_attention(q, k, v, lambda s: np.where(sees, s + low, hidden))  # noqa: B023
        assert_allclose(function(q, k, v, np.float32(low), np.float32(hidden)), wanted, rtol=0, atol=2e-6)


@cpu_only
@pytest.mark.parametrize("softmax", [by_hand, with_late_temperature])
def test_gradients_of_hidden_rows(softmax):
    check(with_gradients(partial(attend, softmax=softmax)), *operands(rows=130, keys=80))


@pytest.mark.gpu_schedule
def test_ties_share_the_gradient_of_a_maximum():
    def unnormalized(s):
        return jnp.exp(s - s.max(-1, keepdims=True))

    q, k, v = (np.rint(x) for x in operands(rows=5, keys=600, depth=4, batch=1))
    k = np.sign(k)
    scores = np.einsum("bqhd,bkhd->bhqk", q, k)
    assert ((scores == scores.max(-1, keepdims=True)).sum(-1) > 1).all()
    check(with_gradients(partial(attend, softmax=unnormalized)), q, k, v, most_sweeps=2)


@cpu_only
def test_where_gives_zeros_for_hidden_rows():
    check(FORMS["where"][0], *operands(rows=130, keys=80))


@cpu_only
def test_large_scores_that_a_later_mask_hides():
    def softmax(s):
        top = jnp.where(causal(s), s, -jnp.inf).max(-1, keepdims=True)
        e = jnp.where(causal(s), jnp.exp(s - top), 0)
        return e / e.sum(-1, keepdims=True)

    check(
        partial(attend, softmax=softmax, mask=lambda s: s * 100), *operands(), most_sweeps=1, tolerance=1e-4
    )


@cpu_only
def test_the_mean_score_under_the_lowest_mask_value():
    """The last rows share their first tiles with rows that see those keys."""
    place = np.arange(420) - np.arange(420)[:, None]

    def function(q, k, v):
        s = jnp.where((place <= 0) & (place > -40), q @ k.T, np.finfo(np.float32).min)
        p = jax.nn.softmax(s)
        return p @ v, (p * s).sum(-1)

    check(function, *(floats(420, 8, seed=seed) for seed in range(3)))


@cpu_only
def test_weights_far_below_another_maximum():
    def function(q, k, v):
        s = q @ k.T + 200 * (jnp.arange(100) == 99)
        sees = jnp.arange(100) < 50
        return s.max(-1), jnp.where(sees, jnp.exp(s - jnp.where(sees, s, -jnp.inf).max(-1)[:, None]), 0) @ v

    check(function, *(floats(100, 8, seed=seed) for seed in range(3)))


@cpu_only
@pytest.mark.parametrize("force", [lambda s, at: jnp.where(at, 1e30, s), lambda s, at: (s + at * 1e30) / 2])
def test_a_bias_that_outweighs_an_added_mask(force):
    def mask(s):
        return force(s, jnp.arange(100) == 99) + jnp.where(causal(s), 0, -1e9)

    check(partial(attend, mask=mask), *operands())


@cpu_only
def test_a_visible_nan_spreads_along_its_rows():
    q, k, v = operands()
    k[0, 60, 1, 3] = np.nan
    wanted = numpy_attention(q, k, v, lambda s: np.where(causal(s), s, -1e30))
    assert 0 < np.isnan(wanted).mean() < 0.25
    assert_allclose(jax.jit(attend)(q, k, v), wanted, rtol=0, atol=2e-6)


@pytest.mark.gpu_schedule
def test_an_infinity_in_the_last_value_meets_no_padding():
    q, k, v = operands(keys=70, batch=1)
    v[:, -1, :, 3] = np.inf
    compiled = jax.jit(partial(attend, mask=lambda s: s)).lower(q, k, v).compile()
    assert sweeps(compiled) == 1
    assert_allclose(compiled(q, k, v), numpy_attention(q, k, v, lambda s: s), rtol=0, atol=2e-6)


@pytest.mark.gpu_schedule
@pytest.mark.parametrize("is_added", [False, pytest.param(True, marks=cpu_only)])
def test_hidden_keys_are_not_read(is_added):
    """The window moves at run time. A NaN would spread from any value that was multiplied, even by zero."""

    def windowed(q, k, v, start):
        place = jnp.arange(k.shape[1]) - start - jnp.arange(q.shape[1])[:, None]
        sees = (place >= 0) & (place < 30)
        if is_added:
            return attend(q, k, v, mask=lambda s: (s + jnp.where(sees, 0, -1e9)) / 8 - place / 9)
        return attend(q, k, v, mask=lambda s: jnp.where(sees, s, -1e9))

    q, k, v = operands(rows=20, keys=640, batch=1)
    function = jax.jit(with_gradients(windowed))
    for start in (0, 300):
        is_far = (np.abs(np.arange(640) - start - 25) > 100)[:, None, None]
        got = function(q, np.where(is_far, np.nan, k), np.where(is_far, np.nan, v), start)
        wanted = function(q, k, v, start)
        assert_array_equal(got[0], wanted[0])
        assert_array_equal(got[1][0], wanted[1][0])
        assert np.isfinite(got[0]).all() and np.isfinite(got[1][0]).all()


@cpu_only
def test_layers_in_a_loop_and_values_that_come_late():
    def layers(q, k, v):
        def layer(x, _):
            weights = jax.nn.softmax(jnp.einsum("bqhd,bkhd->bhqk", x, k))
            return jnp.einsum("bhqk,bkhd->bqhd", weights, jnp.tanh(v + x.mean())), None

        return lax.scan(layer, q, length=2)[0]

    check(layers, *operands(), most_sweeps=1)


@cpu_only
def test_weights_that_are_returned_stay_unfused():
    def function(q, k, v):
        weights = jax.nn.softmax(q @ k.T)
        return weights, weights @ v

    assert sweeps(jax.jit(function).lower(*[floats(64, 16)] * 3).compile()) == 0


@cpu_only
@pytest.mark.parametrize("weights", [(8,), (8, 64)])
def test_a_logistic_regression_is_no_attention(weights):
    function = jax.value_and_grad(lambda w, x: jax.nn.softplus(x @ w).sum())
    assert sweeps(jax.jit(function).lower(floats(*weights), floats(200, 8)).compile()) == 0


@cpu_only
@pytest.mark.parametrize(
    "activation", [jax.nn.silu, jax.nn.softplus, partial(jax.nn.gelu, approximate=False)]
)
def test_a_gated_mlp_is_no_attention(activation):
    def function(x, gate, up, down):
        return (activation(x @ gate) * (x @ up)) @ down

    shapes = [(8, 64), (64, 128), (64, 128), (128, 64)]
    gradient = jax.grad(lambda *arguments: (function(*arguments) ** 2).sum(), (0, 1, 2, 3))
    for program in (function, gradient):
        assert sweeps(jax.jit(program).lower(*(floats(*shape) for shape in shapes)).compile()) == 0


@cpu_only
@pytest.mark.parametrize("unroll", [False, True])
def test_weights_that_are_used_again_and_again_are_stored(unroll):
    def function(q, k, v):
        if not unroll:
            return lax.fori_loop(0, 5, lambda _, x: jax.nn.softmax(q @ k.T) @ x, v)
        p = jax.nn.softmax(q @ k.T)
        return p @ (p @ (p @ v))

    assert sweeps(jax.jit(function).lower(*[floats(64, 16)] * 3).compile()) == 0


@cpu_only
def test_few_keys_are_fused_only_in_a_small_batch():
    check(library, *operands(rows=16, keys=16), most_sweeps=1)
    assert sweeps(jax.jit(library).lower(*operands(rows=16, keys=16, batch=64)).compile()) == 0


@cpu_only
def test_one_unmasked_row_is_fused_only_if_it_reads_the_keys_in_place():
    def count(function, *shapes):
        return sweeps(jax.jit(function).lower(*(floats(*shape) for shape in shapes)).compile())

    def function(q, k, v):
        return jax.nn.softmax(q @ k.T) @ v

    assert count(function, (1, 32), (200, 32), (200, 32)) == 1
    assert count(function, (1, 21), (200, 21), (200, 21)) == 0
    assert count(lambda q, k, v: function(q, k.T, v), (1, 32), (32, 200), (200, 32)) == 0
    assert count(with_gradients(function), (1, 32), (200, 32), (200, 32)) == 0


@cpu_only
def test_unmasked_scores_that_stay_in_the_cache_are_not_swept_at_a_loss():
    def plain(q, k, v, mask=lambda s: s):
        return jax.nn.softmax(mask(q @ k.mT / 4)) @ v

    def compiled(function, *shape):
        return jax.jit(function).lower(*[jax.ShapeDtypeStruct(shape, np.float32)] * 3).compile()

    alone = partial(with_gradients, is_alone=True)
    masked = partial(plain, mask=lambda s: jnp.where(causal(s), s, -1e30))
    assert sweeps(compiled(alone(plain), 2, 128, 64)) == 0
    assert sweeps(compiled(alone(plain), 2, 512, 16)) == sweeps(compiled(alone(masked), 2, 128, 64)) == 2
    assert [sweeps(compiled(with_gradients(plain), 2, keys, 64)) for keys in (64, 128)] == [0, 2]
    assert [sweeps(compiled(plain, *shape)) for shape in [(128, 128), (128, 256), (2048, 256)]] == [1, 0, 1]

    # Swept or not, the scores of all heads are never stored. They would take 256 MiB.
    def gradient(function):
        return jax.grad(lambda *qkv: (function(*qkv) ** 2).sum(), (0, 1, 2))

    for function, shape in [
        (gradient(plain), (64, 1024, 64)),
        (gradient(lambda q, k, v: plain(q, k[0], v)), (64, 1024, 64)),
        (gradient(lambda *qkv: jax.nn.standardize(plain(*qkv))), (4, 16, 1000, 64)),
        (gradient(lambda q, k, v: plain(q, k, v) + plain(k, q, v)), (64, 1024, 64)),
        (gradient(lambda q, k, v: plain(q, k, v, lambda s: s * q[0, 0, 0])), (64, 1024, 64)),
        (gradient(library), (1, 1024, 64, 64)),
        (gradient(lambda *qkv: plain(*(x.swapaxes(0, 1) for x in qkv))), (1024, 64, 64)),
        (library, (1, 1024, 64, 256)),
    ]:
        assert compiled(function, *shape).memory_analysis().temp_size_in_bytes < 200 << 20

    arguments = [floats(8, 100, 16, seed=seed) for seed in range(3)]
    with jax.enable_x64():
        exact = on_xla(alone(plain), *map(as_f64, arguments))
    for got, wanted in zip(jax.tree.leaves(jax.jit(alone(plain))(*arguments)), exact, strict=True):
        assert_allclose(got, wanted, rtol=0, atol=1.5e-6 * np.abs(wanted).max())


def stored_cache(kind, batch, keys, depth):
    """Gives the arrays of a cache with two heads, and the function of those that reads it."""
    random = np.random.default_rng(0)
    cache = floats(batch, keys, 2, depth)
    if kind == "paged":
        table = random.permutation(batch * keys // 8).reshape(batch, -1).astype(np.int32)
        return (cache.reshape(-1, 8, 2, depth), table), lambda pages, table: pages[table].reshape(cache.shape)
    if kind == "joined":
        return np.split(cache, [keys - 3], 1), lambda *parts: jnp.concatenate(parts, 1)
    if kind == "scaled":
        return (cache,), lambda cache: cache * 0.7
    codes = random.integers(-127, 128, cache.shape, np.int8)
    scales = random.uniform(0.01, 0.02, (batch, keys, 2, 1)).astype(jnp.bfloat16)
    return (codes, scales), lambda codes, scales: (codes.astype(scales.dtype) * scales).astype(np.float32)


@pytest.mark.gpu_schedule
@pytest.mark.parametrize(
    ("kind", "rows"),
    [("paged", 1), ("quantized", 1)]
    + [
        pytest.param(*case, marks=cpu_only)
        for case in [("paged", 9), ("joined", 1), ("scaled", 2), ("quantized", 9)]
    ],
)
def test_a_step_of_decoding_stores_no_copy_of_the_cache(kind, rows):
    arrays, read = stored_cache(kind, 2, 1000, 32)
    q, lengths = floats(2, rows, 2, 3, 32) / 4, np.int32([37, 1000])

    def step(q, keys, values, lengths, xp=jnp):
        s = xp.einsum("bqhgd,bkhd->qhgbk", q, read(*keys))
        s = xp.where(xp.arange(1000) < lengths[:, None], s, -1e30)
        e = xp.exp(s - s.max(-1, keepdims=True))
        return xp.einsum("qhgbk,bkhd->bqhgd", e / e.sum(-1, keepdims=True), read(*values))

    arguments = (arrays, [np.roll(array, 1, 0) for array in arrays], lengths)
    compiled = jax.jit(step).lower(q, *arguments).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 2 * 1000 * 2 * 32 * 2
    assert_allclose(compiled(q, *arguments), step(as_f64(q), *arguments, np), rtol=0, atol=3e-6)


def repeat_heads(array):
    return jnp.repeat(array, 3, 2)


def tile_heads(array):
    return jnp.tile(array, (1, 1, 3, 1))


# How the keys and the values of two heads come to six, and how many rows then share them.
REPEATS = {
    "repeated": (repeat_heads, repeat_heads, 3),
    "tiled": (tile_heads, tile_heads, 3),
    "transposed": (lambda k: jnp.repeat(k.swapaxes(1, 2), 3, 1).swapaxes(1, 2), repeat_heads, 3),
    "across the batch": (*[lambda array: repeat_heads(jnp.repeat(array[:1], 2, 0))] * 2, 6),
    "unlike": (repeat_heads, tile_heads, 1),
    "keys too": (*[lambda array: jnp.repeat(repeat_heads(array[:, :50]), 2, 1)] * 2, 1),
    "features too": (*[lambda array: jnp.repeat(repeat_heads(array[..., :8]), 2, 3)] * 2, 1),
}


@cpu_only
@pytest.mark.parametrize("name", REPEATS)
def test_repeated_heads_are_rows_of_a_step_of_decoding(trivet, name):
    of_keys, of_values, rows = REPEATS[name]

    def step(q, k, v, length):
        return attend(
            q, of_keys(k), of_values(v), mask=lambda s: jnp.where(jnp.arange(100) < length, s, -1e30)
        )

    arguments = (*operands(rows=1, heads=6), np.int32(83))
    check(step, *arguments)
    explained = trivet("explain", "-", stdin=jax.jit(step).lower(*arguments).as_text()).stdout
    assert f"f32[{12 // rows},{rows},16], f32[{12 // rows},100,16]" in explained


@cpu_only
@pytest.mark.parametrize("length", [4096, 4099])
def test_the_gradient_keeps_no_scores(length):
    gradient = jax.grad(lambda *qkv: (library(*qkv, is_causal=True) ** 2).sum(), (0, 1, 2))
    compiled = jax.jit(gradient).lower(*[jax.ShapeDtypeStruct((1, length, 8, 64), jnp.float32)] * 3).compile()
    assert compiled.memory_analysis().temp_size_in_bytes <= 64 << 20


@runs_once
def test_bits_are_equal_on_any_threads_and_either_compiler(trivet, tmp_path):
    def function(q, k, v, last_key):
        return with_gradients(grouped)(q, k, v, last_key), grouped(q[:, -1:], k, v, last_key[-1:])

    arguments = (*operands(rows=400, keys=530, key_heads=1, batch=1), np.arange(400, dtype=np.int32) + 100)
    text = jax.jit(function).lower(*arguments).as_text()
    flags = [tmp_path / f"in{i}.npy" for i in range(len(arguments))]
    for path, argument in zip(flags, arguments, strict=True):
        np.save(path, argument)
    outputs = [tmp_path / f"out{i}.npy" for i in range(5)]
    flags += [word for path in outputs for word in ("-o", path)]
    seen = set()
    for threads, compiler in [(1, "llvm"), (2, "direct"), (7, "direct")]:
        trivet("run", "-", *flags, stdin=text, TRIVET_THREADS=threads, TRIVET_CPU_COMPILER=compiler)
        seen.add(b"".join(path.read_bytes() for path in outputs))
    assert len(seen) == 1


@runs_once
def test_the_search_gives_up_early_on_an_unrolled_recurrence(run, build, tmp_path):
    """Its dots feed exponentials and further dots, as scores do. Memory stands for the compiler's work."""

    def peak_memory_of_compiling(activation):
        def loss(matrix, state):
            for _ in range(100):
                state += 0.01 * (activation(state @ matrix) - state)
            return state @ state

        program = tmp_path / "program.mlir"
        program.write_text(jax.jit(jax.grad(loss)).lower(np.ones((20, 20), "f"), np.ones(20, "f")).as_text())
        script = (  # a small parent, since a child's peak starts from its parent's
            "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True, capture_output=True);"
            "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
        )
        return int(run(sys.executable, "-c", script, build / "bin/trivet", "explain", program).stdout)

    with_exponentials, without = map(peak_memory_of_compiling, [jax.nn.sigmoid, lambda x: 1 / (1 + x * x)])
    assert with_exponentials < 4 * without
