"""Libraries built on JAX, each on a small real job, against the same job on XLA:CPU.

Each test is skipped unless its library is installed. scripts/test-libraries installs them all.
"""

import os
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

pytestmark = pytest.mark.libraries

datasets = pytest.importorskip("sklearn.datasets")
os.environ["KERAS_BACKEND"] = "jax"


def on_both(job):
    """The job's result on Trivet, and then on XLA:CPU."""
    results = []
    for platform in ("trivet", "cpu"):
        with jax.default_device(jax.devices(platform)[0]):
            result = job()
            assert result.device.platform == platform
        results.append(np.asarray(result))
    return results


def digits(count):
    pixels, labels = datasets.load_digits(return_X_y=True)
    return (pixels[:count] / 16).astype(np.float32).reshape(-1, 8, 8, 1), labels[:count].astype(np.int32)


def test_flax_with_optax():
    nn, optax = pytest.importorskip("flax.linen"), pytest.importorskip("optax")
    images, labels = digits(256)

    class Network(nn.Module):
        @nn.compact
        def __call__(self, x):
            x = nn.avg_pool(nn.gelu(nn.GroupNorm(4)(nn.Conv(16, (3, 3))(x))), (2, 2), (2, 2))
            x = nn.Dropout(0.1, deterministic=False)(x.reshape(len(x), 16, 16))
            x += nn.MultiHeadDotProductAttention(2)(nn.LayerNorm()(x))
            return nn.Dense(10)(x.reshape(len(x), -1))

    def job():
        network, optimiser = Network(), optax.chain(optax.clip_by_global_norm(1.0), optax.adamw(3e-3))

        def loss(parameters, key):
            logits = network.apply(parameters, images, rngs={"dropout": key})
            return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()

        def step(state, key):
            value, gradient = jax.value_and_grad(loss)(state[0], key)
            updates, optimiser_state = optimiser.update(gradient, state[1], state[0])
            return (optax.apply_updates(state[0], updates), optimiser_state), value

        parameters = jax.jit(network.init)(jax.random.key(0), images)
        return jax.lax.scan(
            step, (parameters, optimiser.init(parameters)), jax.random.split(jax.random.key(1), 30)
        )[1]

    ours, theirs = on_both(job)
    assert_allclose(ours, theirs, rtol=1e-3)
    assert ours[-1] < ours[0] / 4


def test_equinox_with_diffrax():
    eqx, diffrax = pytest.importorskip("equinox"), pytest.importorskip("diffrax")
    times = np.linspace(0, 2, 10, dtype=np.float32)
    circle = np.stack([np.cos(times), np.sin(times)], axis=1)

    @eqx.filter_jit
    @eqx.filter_value_and_grad
    def loss(field):
        path = diffrax.diffeqsolve(
            diffrax.ODETerm(lambda t, y, args: field(y)),
            diffrax.Tsit5(),
            t0=0,
            t1=2,
            dt0=0.1,
            y0=circle[0],
            saveat=diffrax.SaveAt(ts=times),
            stepsize_controller=diffrax.PIDController(rtol=1e-5, atol=1e-6),
        )
        return jnp.mean((path.ys - circle) ** 2)

    def job():
        field, losses = eqx.nn.MLP(2, 2, 16, 1, jnp.tanh, key=jax.random.key(0)), []
        for _ in range(10):
            value, gradient = loss(field)
            field = eqx.apply_updates(field, jax.tree.map(lambda slope: -0.05 * slope, gradient))
            losses.append(value)
        return jnp.stack(losses)

    ours, theirs = on_both(job)
    assert_allclose(ours, theirs, rtol=1e-3)
    assert ours[-1] < ours[0] / 2


def test_numpyro_nuts():
    numpyro = pytest.importorskip("numpyro")
    features, outcomes = datasets.load_diabetes(return_X_y=True)
    x, y = np.float32(features[:, :4] / features[:, :4].std(0)), np.float32(outcomes / outcomes.std())
    x = np.column_stack([x, np.ones(len(x), np.float32)])

    def model():
        slopes = numpyro.sample("slopes", numpyro.distributions.Normal(0, 10).expand([5]))
        noise = numpyro.sample("noise", numpyro.distributions.HalfNormal(2))
        numpyro.sample("y", numpyro.distributions.Normal(x @ slopes, noise), obs=y)

    def job():
        sampler = numpyro.infer.MCMC(
            numpyro.infer.NUTS(model), num_warmup=300, num_samples=2000, progress_bar=False
        )
        sampler.run(jax.random.key(0))
        return sampler.get_samples()["slopes"]

    # Markov chains diverge at the first difference in rounding, so only their statistics can agree.
    ours, theirs = on_both(job)
    assert_allclose(ours.mean(0), theirs.mean(0), atol=0.006)
    assert_allclose(ours.std(0), theirs.std(0), rtol=0.12)
    assert_allclose(ours.mean(0), np.linalg.lstsq(x, y)[0], atol=0.005)


def test_keras():
    keras = pytest.importorskip("keras")
    images, labels = digits(320)

    def job():
        keras.utils.set_random_seed(0)
        layers = keras.layers
        model = keras.Sequential(
            [
                layers.Input((8, 8, 1)),
                layers.Conv2D(8, 3, padding="same", activation="tanh"),
                layers.BatchNormalization(),
                layers.AveragePooling2D(2),
                layers.Reshape((4, 32)),
                layers.LSTM(24),
                layers.Dense(10, activation="softmax"),
            ]
        )
        model.compile(keras.optimizers.SGD(0.1, momentum=0.9), "sparse_categorical_crossentropy")
        losses = model.fit(images, labels, batch_size=32, epochs=6, shuffle=False, verbose=0).history["loss"]
        assert losses[-1] < losses[0] / 2
        return model(images[:20])

    ours, theirs = on_both(job)
    assert_allclose(ours, theirs, atol=1e-4)


@pytest.mark.skipif("DOWNLOAD_MODELS" not in os.environ, reason="downloads 350 MB; set DOWNLOAD_MODELS=1")
def test_gpt2_chooses_the_same_tokens(run, root):
    output = run(sys.executable, root / "samples/generate_text.py", "--tokens", 20).stdout
    assert "The tokens are the same." in output


@pytest.mark.skipif("DOWNLOAD_MODELS" not in os.environ, reason="downloads 270 MB; set DOWNLOAD_MODELS=1")
@pytest.mark.parametrize("kind", ["f32", "int8", "int4"])
def test_the_chat_answers_and_remembers(run, root, kind):
    questions = "What is the capital of France?", "And of Japan?"
    chat = run(sys.executable, root / "samples/chat.py", "--weights", kind, "--tokens", 12, *questions)
    assert 0 <= chat.stdout.index("Paris") < chat.stdout.index("Tokyo")
    assert chat.stderr.count("tokens a second") == 2
