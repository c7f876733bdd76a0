"""Chats with SmolLM2-135M-Instruct, with weights in f32, int8 or int4, and streams its answers.

    python -m trivet samples/chat.py --weights int8
    python -m trivet samples/chat.py "Why is the sky blue?"

The model is plain JAX, so without `-m trivet` it runs on XLA:CPU. It comes from Hugging Face (270 MB,
Apache-2.0), or from a folder. Needs the packages huggingface_hub, safetensors and tokenizers (1.0 or later).
"""

import argparse
import json
import os
import sys
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

SYSTEM_PROMPT = "You are a helpful AI assistant."
GROUP = 32  # int4 weights that share a scale
CHUNK = 32  # tokens of a prompt that one call takes


@dataclass(frozen=True)
class Config:
    """The fields of a Llama's config.json."""

    hidden_size: int
    num_hidden_layers: int
    num_attention_heads: int
    num_key_value_heads: int
    rms_norm_eps: float
    rope_theta: float


class Quantised(NamedTuple):
    values: Any  # [output, group, input]
    scales: Any  # [output, group, 1]


Weights = dict[str, Any]  # by their names in the checkpoint; a matrix is [output, input]
Cache = list[tuple[Array, Array]]  # each layer's keys and values, as [position, head, feature]


def quantise(array: np.ndarray, kind: str) -> Any:
    """int8 has a scale for each output, and int4 one for each group of an output's inputs."""
    array = array.astype(np.float32)
    if kind == "f32" or array.ndim == 1:
        return array
    groups = array.reshape(len(array), -1, GROUP if kind == "int4" else array.shape[1])
    half_range = {"int8": 128, "int4": 8}[kind]
    # The weight of largest magnitude maps to the lowest integer, which has no opposite.
    peaks = np.take_along_axis(groups, np.abs(groups).argmax(axis=2, keepdims=True), axis=2)
    scales = np.where(peaks == 0, 1, -peaks / half_range).astype(np.float32)
    values = np.minimum(np.rint(groups / scales), half_range - 1)
    return Quantised(values.astype(np.int8).astype(jnp.dtype(kind)), scales)


def dequantise(matrix: Any) -> Any:
    if isinstance(matrix, Quantised):
        return (matrix.values.astype(jnp.float32) * matrix.scales).reshape(len(matrix.values), -1)
    return matrix


def predict(
    config: Config, weights: Weights, cache: Cache, tokens: Array, start: Array, count: Array
) -> tuple[Array, Cache]:
    """Takes in the first `count` tokens, which stand from `start` on, and gives the next one's logits."""
    head_size = config.hidden_size // config.num_attention_heads
    positions = start + jnp.arange(len(tokens))
    frequencies = config.rope_theta ** (-np.arange(0, head_size, 2) / head_size)
    angles = positions[:, None, None] * frequencies.astype(np.float32)

    def dense(name: str, x: Array) -> Array:
        return jnp.matmul(x, dequantise(weights[f"{name}.weight"]).T)

    def normalise(name: str, x: Array) -> Array:
        scale = jax.lax.rsqrt(jnp.mean(x * x, axis=-1, keepdims=True) + config.rms_norm_eps)
        return jnp.multiply(x * scale, weights[f"{name}.weight"])

    def rotate(x: Array) -> Array:
        low, high = jnp.split(x, 2, axis=-1)
        return x * jnp.tile(jnp.cos(angles), 2) + jnp.concatenate([-high, low], -1) * jnp.tile(
            jnp.sin(angles), 2
        )

    x = dequantise(jax.tree.map(lambda table: table[tokens], weights["model.embed_tokens.weight"]))
    new_cache = []
    for number, (keys, values) in enumerate(cache):
        layer = f"model.layers.{number}"
        h = normalise(f"{layer}.input_layernorm", x)
        query, key, value = (
            dense(f"{layer}.self_attn.{part}_proj", h).reshape(len(x), -1, head_size) for part in "qkv"
        )
        keys = jax.lax.dynamic_update_slice_in_dim(keys, rotate(key), start, axis=0)
        values = jax.lax.dynamic_update_slice_in_dim(values, value, start, axis=0)
        new_cache.append((keys, values))
        is_earlier = jnp.arange(len(keys)) <= positions[:, None]
        attended = jax.nn.dot_product_attention(rotate(query), keys, values, mask=is_earlier[None])
        x += dense(f"{layer}.self_attn.o_proj", attended.reshape(x.shape))
        h = normalise(f"{layer}.post_attention_layernorm", x)
        gated = jax.nn.silu(dense(f"{layer}.mlp.gate_proj", h)) * dense(f"{layer}.mlp.up_proj", h)
        x += dense(f"{layer}.mlp.down_proj", gated)
    head = "lm_head" if "lm_head.weight" in weights else "model.embed_tokens"
    return dense(head, normalise("model.norm", x[count - 1])), new_cache


compiled_predict = jax.jit(predict, static_argnames="config", donate_argnames="cache")


class Model:
    """A Llama, and the KV cache of the tokens that it has read."""

    def __init__(self, config: Config, weights: Weights, context: int, chunk: int = CHUNK) -> None:
        self.config, self.weights, self.context, self.chunk = config, jax.device_put(weights), context, chunk
        # The padding of a prompt's last chunk needs room too.
        shape = context + chunk, config.num_key_value_heads, config.hidden_size // config.num_attention_heads
        self.cache = [(jnp.zeros(shape), jnp.zeros(shape)) for _ in range(config.num_hidden_layers)]
        self.length = 0

    def read(self, tokens: list[int]) -> np.ndarray:
        """Gives the logits of the token that follows."""
        size = 1 if len(tokens) == 1 else self.chunk
        for first in range(0, len(tokens), size):
            chunk = tokens[first : first + size]
            padded = np.array(chunk + [0] * (size - len(chunk)), np.int32)
            logits, self.cache = compiled_predict(
                self.config, self.weights, self.cache, padded, self.length, len(chunk)
            )
            self.length += len(chunk)
        return np.asarray(logits)


class Chat:
    """Speaks ChatML, in which a message is <|im_start|>, a role, a newline, its text and <|im_end|>."""

    def __init__(self, model: Model, tokenizer_file: str, temperature: float) -> None:
        from tokenizers import Tokenizer

        self.model, self.temperature, self.random = model, temperature, np.random.default_rng()
        description = json.loads(Path(tokenizer_file).read_text(encoding="utf-8"))
        markers = {token["content"]: token["id"] for token in description["added_tokens"]}
        self.start, self.end = markers["<|im_start|>"], markers["<|im_end|>"]
        # A tokenizer without the markers reads one that the user types as plain text.
        self.tokenizer = Tokenizer.from_str(json.dumps(description | {"added_tokens": []})).compile()
        self.unread = self.message("system", SYSTEM_PROMPT)

    def encode(self, text: str) -> list[int]:
        return list(self.tokenizer.encode(text).ids)

    def message(self, role: str, text: str) -> list[int]:
        return [self.start, *self.encode(f"{role}\n{text}"), self.end, *self.encode("\n")]

    def answer(self, question: str, most_tokens: int) -> None:
        prompt = [*self.unread, *self.message("user", question), self.start, *self.encode("assistant\n")]
        room = self.model.context - self.model.length - len(prompt)
        if room < 1:
            sys.exit(f"The chat has outgrown {self.model.context} tokens; --context allows more.")
        began = time.perf_counter()
        logits = self.model.read(prompt)
        prompt_read = time.perf_counter()
        tokens: list[int] = []
        shown = 0
        while len(tokens) < min(most_tokens, room):
            noise = self.temperature * self.random.gumbel(size=len(logits)) if self.temperature else 0
            if (token := int(np.argmax(logits + noise))) == self.end:
                break
            tokens.append(token)
            # A character may span tokens, and decodes to U+FFFD until it is whole.
            text = self.tokenizer.decode(tokens).rstrip("\ufffd")
            print(text[shown:], end="", flush=True)
            shown = len(text)
            logits = self.model.read([token])
        self.unread = [self.end, *self.encode("\n")]
        print(flush=True)
        reading, writing = (
            len(prompt) / (prompt_read - began),
            len(tokens) / (time.perf_counter() - prompt_read),
        )
        print(f"[tokens a second: {reading:.0f} read, {writing:.0f} written]", file=sys.stderr)


def model_file(model: str, name: str) -> str:
    from huggingface_hub import hf_hub_download

    return str(Path(model, name)) if Path(model).is_dir() else str(hf_hub_download(model, name))


def load(name: str, kind: str, context: int) -> Model:
    from safetensors.numpy import load_file

    settings = json.loads(Path(model_file(name, "config.json")).read_text(encoding="utf-8"))
    if settings["model_type"] != "llama" or settings.get("rope_scaling") or settings.get("attention_bias"):
        sys.exit(f"{name} is not a plain Llama, as SmolLM2 is.")
    config = Config(*(settings[field.name] for field in fields(Config)))
    stored = load_file(model_file(name, "model.safetensors"))
    model = Model(config, {key: quantise(array, kind) for key, array in stored.items()}, context)
    # Compiles both programs now, so that the rates are those of running them.
    for tokens in [0], [0, 0]:
        model.read(tokens)
        model.length = 0
    return model


def typed_questions() -> Iterator[str]:
    try:
        while True:
            if question := input("> " if sys.stdin.isatty() else "").strip():
                yield question
    except EOFError:
        return


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("questions", nargs="*", help="default: the lines that you type, until Ctrl-D")
    parser.add_argument("--weights", choices=["f32", "int8", "int4"], default="int8", help="default int8")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a name or a folder")
    parser.add_argument("--tokens", type=int, default=256, help="the longest answer (default 256)")
    parser.add_argument("--context", type=int, default=4096, help="the longest chat (default 4096)")
    parser.add_argument("--temperature", type=float, default=0, help="default 0, for the likeliest tokens")
    options = parser.parse_args()
    if options.tokens < 1 or options.context < 1 or options.temperature < 0:
        parser.error("--tokens and --context must be positive, and --temperature at least 0")

    os.environ.setdefault("TPU_SKIP_MDS_QUERY", "1")
    model = load(options.model, options.weights, options.context)
    chat = Chat(model, model_file(options.model, "tokenizer.json"), options.temperature)
    questions: Iterable[str] = options.questions or typed_questions()
    for question in questions:
        chat.answer(question, options.tokens)


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit(130)
