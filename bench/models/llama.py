"""SmolLM2-135M's architecture: the chat sample's code on Trivet, and the same weights on llama.cpp."""

import os
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np

from bench.programs.program import Random, noise
from samples.chat import Config, Model, Weights, quantise

CONFIG = Config(
    hidden_size=576,
    num_hidden_layers=30,
    num_attention_heads=9,
    num_key_value_heads=3,
    rms_norm_eps=1e-5,
    rope_theta=1e5,
)
WIDTH, HEAD_SIZE = CONFIG.hidden_size, CONFIG.hidden_size // CONFIG.num_attention_heads
HIDDEN, VOCABULARY = 1536, 49152
PROMPT, CONTEXT = 128, 2048

# A layer's tensors: their names in a checkpoint and in GGUF, and their shapes.
LAYER = {
    "input_layernorm": ("attn_norm", (WIDTH,)),
    "self_attn.q_proj": ("attn_q", (WIDTH, WIDTH)),
    "self_attn.k_proj": ("attn_k", (CONFIG.num_key_value_heads * HEAD_SIZE, WIDTH)),
    "self_attn.v_proj": ("attn_v", (CONFIG.num_key_value_heads * HEAD_SIZE, WIDTH)),
    "self_attn.o_proj": ("attn_output", (WIDTH, WIDTH)),
    "post_attention_layernorm": ("ffn_norm", (WIDTH,)),
    "mlp.gate_proj": ("ffn_gate", (HIDDEN, WIDTH)),
    "mlp.up_proj": ("ffn_up", (HIDDEN, WIDTH)),
    "mlp.down_proj": ("ffn_down", (WIDTH, HIDDEN)),
}
TENSORS = {
    "model.embed_tokens": ("token_embd", (VOCABULARY, WIDTH)),
    "model.norm": ("output_norm", (WIDTH,)),
} | {
    f"model.layers.{number}.{name}": (f"blk.{number}.{gguf_name}", shape)
    for number in range(CONFIG.num_hidden_layers)
    for name, (gguf_name, shape) in LAYER.items()
}
GGML_TYPES = {"f32": "F32", "int8": "Q8_0", "int4": "Q4_0"}


def weights_and_prompt(random: Random) -> tuple[Weights, list[int]]:
    weights = {
        f"{name}.weight": noise(random, *shape, spread=shape[-1] ** -0.5) + (len(shape) == 1)
        for name, (_, shape) in TENSORS.items()
    }
    return weights, random.integers(0, VOCABULARY, PROMPT).tolist()


def repeated(
    read_from: Callable[[int, list[int]], np.ndarray], prompt: list[int], phase: str
) -> Callable[[], np.ndarray]:
    """A call that reads the whole prompt, or that decodes one token after it."""
    if phase == "prompt":
        return lambda: read_from(0, prompt)
    read_from(0, prompt)
    return lambda: read_from(len(prompt), prompt[:1])


def on_trivet(random: Random, kind: str, phase: str) -> Callable[[], np.ndarray]:
    weights, prompt = weights_and_prompt(random)
    model = Model(CONFIG, {name: quantise(array, kind) for name, array in weights.items()}, CONTEXT, PROMPT)

    def read_from(position: int, tokens: list[int]) -> np.ndarray:
        model.length = position
        return model.read(tokens)

    return repeated(read_from, prompt, phase)


def write_gguf(path: Path, weights: Weights, kind: str) -> None:
    import gguf

    writer, stored_type = gguf.GGUFWriter(path, "llama"), gguf.GGMLQuantizationType[GGML_TYPES[kind]]
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(VOCABULARY)
    writer.add_context_length(CONTEXT)
    writer.add_block_count(CONFIG.num_hidden_layers)
    writer.add_embedding_length(WIDTH)
    writer.add_feed_forward_length(HIDDEN)
    writer.add_head_count(CONFIG.num_attention_heads)
    writer.add_head_count_kv(CONFIG.num_key_value_heads)
    writer.add_layer_norm_rms_eps(CONFIG.rms_norm_eps)
    writer.add_rope_freq_base(CONFIG.rope_theta)
    for name, (gguf_name, shape) in TENSORS.items():
        array = weights[f"{name}.weight"]
        if name.endswith(("q_proj", "k_proj")):
            # llama.cpp's RoPE pairs adjacent features, and a checkpoint's pairs a head's two halves.
            array = array.reshape(-1, 2, HEAD_SIZE // 2, WIDTH).transpose(0, 2, 1, 3).reshape(shape)
        if len(shape) == 1:
            writer.add_tensor(f"{gguf_name}.weight", array)
        else:
            writer.add_tensor(f"{gguf_name}.weight", gguf.quantize(array, stored_type), raw_dtype=stored_type)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def on_llama_cpp(random: Random, kind: str, phase: str) -> Callable[[], np.ndarray]:
    import llama_cpp

    weights, prompt = weights_and_prompt(random)
    llama_cpp.llama_backend_init()
    with tempfile.TemporaryDirectory() as folder:
        write_gguf(path := Path(folder, "model.gguf"), weights, kind)
        model = llama_cpp.llama_model_load_from_file(bytes(path), llama_cpp.llama_model_default_params())
    settings = llama_cpp.llama_context_default_params()
    settings.n_ctx = CONTEXT
    settings.n_threads = settings.n_threads_batch = len(os.sched_getaffinity(0))
    context = llama_cpp.llama_init_from_model(model, settings)

    def read_from(position: int, tokens: list[int]) -> np.ndarray:
        llama_cpp.llama_memory_seq_rm(llama_cpp.llama_get_memory(context), 0, position, -1)
        array = (llama_cpp.llama_token * len(tokens))(*tokens)
        if status := llama_cpp.llama_decode(context, llama_cpp.llama_batch_get_one(array, len(tokens))):
            raise RuntimeError(f"llama_decode gave {status}")
        return np.ctypeslib.as_array(llama_cpp.llama_get_logits_ith(context, -1), (VOCABULARY,))

    return repeated(read_from, prompt, phase)
