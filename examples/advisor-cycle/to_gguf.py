"""Writes a Llama-like or dense Granite model as a file that llama.cpp serves.

    python to_gguf.py HuggingFaceTB/SmolLM2-135M-Instruct models/smol.gguf

It knows only enough for this example. llama.cpp's own converter takes many more models.
"""

import json
import sys
from pathlib import Path

import gguf
from transformers import AutoModelForCausalLM, AutoTokenizer

# By the model's type: llama.cpp's architecture, and its name for how text is split.
KINDS = {"llama": ("llama", "smollm"), "granitemoehybrid": ("granite", "dbrx")}


def write(model, tokenizer, file: Path) -> None:
    config = model.config
    if config.model_type not in KINDS or getattr(config, "num_local_experts", 0):
        sys.exit(f"{config.model_type} is beyond this script. Use llama.cpp's own converter.")
    architecture, splitter = KINDS[config.model_type]
    partial = file.with_suffix(".partial")
    writer = gguf.GGUFWriter(partial, architecture)
    _add_sizes(writer, config, architecture)
    _add_tokenizer(writer, tokenizer, config.vocab_size, splitter)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, weights in _tensors(model):
        kind = gguf.GGMLQuantizationType.Q8_0 if weights.ndim > 1 else gguf.GGMLQuantizationType.F32
        data = gguf.quantize(weights.detach().float().numpy(), kind)
        writer.add_tensor(names.get_name(name, [".weight"]), data, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    partial.replace(file)


def _add_sizes(writer, config, architecture: str) -> None:
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    if architecture == "granite":
        writer.add_attention_scale(config.attention_multiplier)
        writer.add_embedding_scale(config.embedding_multiplier)
        writer.add_residual_scale(config.residual_multiplier)
        writer.add_logit_scale(config.logits_scaling)


def _add_tokenizer(writer, tokenizer, size: int, splitter: str) -> None:
    words = {id: word for word, id in tokenizer.get_vocab().items()}
    special = {id for id, token in tokenizer.added_tokens_decoder.items() if token.special}
    merges = json.loads(tokenizer.backend_tokenizer.to_str())["model"]["merges"]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(splitter)
    writer.add_token_list([words.get(id, f"[unused {id}]") for id in range(size)])
    kinds = gguf.TokenType
    writer.add_token_types([kinds.CONTROL if id in special else kinds.NORMAL for id in range(size)])
    writer.add_token_merges([each if isinstance(each, str) else " ".join(each) for each in merges])
    writer.add_bos_token_id(tokenizer.bos_token_id)
    writer.add_eos_token_id(tokenizer.eos_token_id)
    writer.add_add_bos_token(False)
    writer.add_chat_template(tokenizer.chat_template)


def _tensors(model):
    config = model.config
    heads = {"q_proj": config.num_attention_heads, "k_proj": config.num_key_value_heads}
    for name, weights in model.named_parameters():
        if count := heads.get(name.split(".")[-2]):
            # The two libraries pair a head's rows differently for the rotation.
            halves = weights.reshape(count, 2, -1, weights.shape[1])
            yield name, halves.transpose(1, 2).reshape(weights.shape)
        elif "shared_mlp.input_linear" in name:
            for part, half in zip(("gate_proj", "up_proj"), weights.chunk(2), strict=True):
                yield name.replace("shared_mlp.input_linear", f"mlp.{part}"), half
        else:
            yield name.replace("shared_mlp.output_linear", "mlp.down_proj"), weights


if __name__ == "__main__":
    source, target = sys.argv[1:]
    loaded = AutoModelForCausalLM.from_pretrained(source), AutoTokenizer.from_pretrained(source)
    write(*loaded, Path(target))
