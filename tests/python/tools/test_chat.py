"""The chat sample's model, on a small random Llama. test_libraries.py chats with the real one."""

import numpy as np
import pytest
from conftest import runs_once

WIDTH, HEADS, KV_HEADS, HEAD, HIDDEN, VOCABULARY = 64, 4, 2, 16, 96, 50
LAYER = "model.layers.0"
SHAPES = {
    "model.embed_tokens": (VOCABULARY, WIDTH),
    "model.norm": (WIDTH,),
    f"{LAYER}.input_layernorm": (WIDTH,),
    f"{LAYER}.post_attention_layernorm": (WIDTH,),
    f"{LAYER}.self_attn.q_proj": (WIDTH, WIDTH),
    f"{LAYER}.self_attn.k_proj": (KV_HEADS * HEAD, WIDTH),
    f"{LAYER}.self_attn.v_proj": (KV_HEADS * HEAD, WIDTH),
    f"{LAYER}.self_attn.o_proj": (WIDTH, WIDTH),
    f"{LAYER}.mlp.gate_proj": (HIDDEN, WIDTH),
    f"{LAYER}.mlp.up_proj": (HIDDEN, WIDTH),
    f"{LAYER}.mlp.down_proj": (WIDTH, HIDDEN),
}


def next_logits(w, tokens):
    """In f64, with no cache, and with RoPE as complex multiplication."""

    def normalise(x, name):
        return x / np.sqrt(np.mean(x**2, axis=-1, keepdims=True) + 1e-5) * w[name]

    def rotate(x):
        turns = np.exp(1j * np.arange(len(x))[:, None, None] * 1e4 ** (-np.arange(HEAD // 2) / (HEAD // 2)))
        return (x[..., : HEAD // 2] + 1j * x[..., HEAD // 2 :]) * turns

    x = w["model.embed_tokens"][tokens]
    h = normalise(x, f"{LAYER}.input_layernorm")
    q, k, v = ((h @ w[f"{LAYER}.self_attn.{part}_proj"].T).reshape(len(x), -1, HEAD) for part in "qkv")
    k, v = (np.repeat(array, HEADS // KV_HEADS, axis=1) for array in (rotate(k), v))
    shares = np.exp(np.einsum("hd,shd->hs", rotate(q)[-1], k.conj()).real / HEAD**0.5)
    attended = np.einsum("hs,shd->hd", shares / shares.sum(1, keepdims=True), v)
    x = x[-1] + w[f"{LAYER}.self_attn.o_proj"] @ attended.ravel()
    h = normalise(x, f"{LAYER}.post_attention_layernorm")
    gate, up = w[f"{LAYER}.mlp.gate_proj"] @ h, w[f"{LAYER}.mlp.up_proj"] @ h
    x += w[f"{LAYER}.mlp.down_proj"] @ (gate / (1 + np.exp(-gate)) * up)
    return w["model.embed_tokens"] @ normalise(x, "model.norm")


@runs_once
@pytest.mark.parametrize(("kind", "step"), [("f32", 0), ("int8", 2**-7), ("int4", 2**-3)])
def test_chunks_and_single_tokens_give_the_logits_of_the_whole_text(monkeypatch, root, kind, step):
    monkeypatch.syspath_prepend(root)
    from samples.chat import Config, Model, quantise

    random = np.random.default_rng(0)
    weights, exact = {}, {}
    for name, shape in SHAPES.items():
        array = random.uniform(-0.25, 0.25, shape).astype(np.float32) + (len(shape) == 1)
        stored = weights[f"{name}.weight"] = quantise(array, kind)
        exact[name] = np.float64(
            stored.values.astype(np.int8) * stored.scales if step and array.ndim > 1 else stored
        ).reshape(shape)
        assert np.abs(exact[name] - array).max() <= 0.25 * step

    model = Model(Config(WIDTH, 1, HEADS, KV_HEADS, 1e-5, 1e4), weights, context=16, chunk=4)
    tokens = random.integers(0, VOCABULARY, 16).tolist()
    for start, end in [(0, 6), (6, 7), (7, 8), (8, 13), (13, 16)]:
        np.testing.assert_allclose(model.read(tokens[start:end]), next_logits(exact, tokens[:end]), atol=2e-5)
