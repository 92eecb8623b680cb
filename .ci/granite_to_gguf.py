"""Download a dense Granite 4.0 model and write it as 8-bit GGUF: python granite_to_gguf.py NAME FOLDER OUT

llama.cpp's own converter is not in conda-forge's package, and would need PyTorch.
"""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from huggingface_hub import hf_hub_download

FILES = ("config.json", "tokenizer.json", "tokenizer_config.json", "chat_template.jinja", "model.safetensors")
Q8 = gguf.GGMLQuantizationType.Q8_0


def add_shape(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
    writer.add_vocab_size(config["vocab_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["shared_intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_rope_dimension_count(config["hidden_size"] // config["num_attention_heads"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_attention_scale(config["attention_multiplier"])
    writer.add_embedding_scale(config["embedding_multiplier"])
    writer.add_residual_scale(config["residual_multiplier"])
    writer.add_logit_scale(config["logits_scaling"])


def add_tokenizer(writer: gguf.GGUFWriter, folder: Path) -> None:
    tokenizer = json.loads((folder / "tokenizer.json").read_bytes())
    ids = tokenizer["model"]["vocab"]
    tokens = sorted(ids, key=ids.get)
    kinds = [gguf.TokenType.NORMAL] * len(tokens)
    for added in tokenizer["added_tokens"]:
        kinds[added["id"]] = gguf.TokenType.CONTROL if added["special"] else gguf.TokenType.USER_DEFINED
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("dbrx")  # llama.cpp's name for the pattern that splits this model's words.
    writer.add_token_list(tokens)
    writer.add_token_types(kinds)
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(writer)


def read_weights(file: Path) -> Iterator[tuple[str, np.ndarray]]:
    """NumPy has no bfloat16, which is the upper half of a float32."""
    with file.open("rb") as source:
        header = json.loads(source.read(int.from_bytes(source.read(8), "little")))
        data = np.memmap(file, mode="r", offset=source.tell())
    for name, tensor in header.items():
        if name != "__metadata__":
            if tensor["dtype"] != "BF16":
                raise ValueError(f"{name} is {tensor['dtype']}, not BF16")
            halves = np.asarray(data[slice(*tensor["data_offsets"])]).view(np.uint16)
            yield name, (halves.astype(np.uint32) << 16).view(np.float32).reshape(tensor["shape"])


def as_llama(name: str, weights: np.ndarray, head_size: int) -> Iterator[tuple[str, np.ndarray]]:
    if "shared_mlp.input_linear" in name:
        for part, half in zip(("mlp.gate_proj", "mlp.up_proj"), np.split(weights, 2), strict=True):
            yield name.replace("shared_mlp.input_linear", part), half
    elif "q_proj" in name or "k_proj" in name:
        # llama.cpp rotates neighbouring rows of a head, and Transformers its two halves.
        yield name, weights.reshape(-1, 2, head_size // 2, weights.shape[1]).swapaxes(1, 2).reshape(weights.shape)
    else:
        yield name.replace("shared_mlp.output_linear", "mlp.down_proj"), weights


def main(model: str, folder: Path, out: Path) -> None:
    for file in FILES:
        hf_hub_download(model, file, local_dir=folder)
    config = json.loads((folder / "config.json").read_bytes())
    writer = gguf.GGUFWriter(out, "granite")
    writer.add_name(model)
    add_shape(writer, config)
    add_tokenizer(writer, folder)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.GRANITE, config["num_hidden_layers"])
    for stored in read_weights(folder / "model.safetensors"):
        for name, weights in as_llama(*stored, config["hidden_size"] // config["num_attention_heads"]):
            target = names.get_name(name, try_suffixes=(".weight",))
            if weights.ndim == 1:
                writer.add_tensor(target, weights)
            else:
                writer.add_tensor(target, gguf.quants.quantize(weights, Q8), raw_dtype=Q8)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3]))
