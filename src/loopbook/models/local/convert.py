"""Converts SmolLM3's bfloat16 safetensors to a quantized GGUF file, with one tensor in memory at a time."""

import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from gguf import GGMLQuantizationType
from numpy.typing import NDArray

from .hub import ProgressReporter

BATCH_ROW_COUNT = 64  # small enough for the CPU cache
# These tensors are small and the most sensitive to quantization. The embedding is also the output layer.
HIGH_PRECISION_TENSORS = ("embed_tokens", "k_proj", "v_proj")


def convert_to_gguf(source_directory: Path, output_path: Path) -> None:
    config = json.loads((source_directory / "config.json").read_bytes())
    tensors = dict(item for file in sorted(source_directory.glob("*.safetensors")) for item in _map_tensors(file))
    writer = gguf.GGUFWriter(output_path, "smollm3")
    _add_architecture(writer, config)
    _add_tokenizer(writer, config, json.loads((source_directory / "tokenizer.json").read_bytes()))
    _add_tensor_info(writer, config, tensors)
    progress = ProgressReporter("converted", sum(tensor.nbytes for tensor in tensors.values()))
    try:
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()
        for name in list(tensors):
            tensor = tensors.pop(name)  # so that it is unmapped after it is written
            permuted = _permute_rotary_rows(name, tensor, config)
            writer.write_tensor_data(_quantize_tensor(permuted, _select_quantization(name, tensor)))
            progress.advance(tensor.nbytes)
    finally:
        writer.close()
    with output_path.open("r+b") as stream:  # the source is deleted next
        os.fsync(stream.fileno())


def _map_tensors(file: Path) -> Iterator[tuple[str, NDArray[np.uint16]]]:
    with file.open("rb") as stream:
        header_size = int.from_bytes(stream.read(8), "little")
        header = json.loads(stream.read(header_size))
        data_offset = stream.tell()
    header.pop("__metadata__", None)
    for name, entry in header.items():
        assert entry["dtype"] == "BF16", name
        offset = data_offset + entry["data_offsets"][0]
        yield name, np.asarray(np.memmap(file, np.uint16, "r", offset, tuple(entry["shape"])))


def _add_architecture(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_rope_dimension_count(config["hidden_size"] // config["num_attention_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q4_0)


def _add_tokenizer(writer: gguf.GGUFWriter, config: dict[str, Any], tokenizer: dict[str, Any]) -> None:
    tokens = {token_id: (text, gguf.TokenType.NORMAL) for text, token_id in tokenizer["model"]["vocab"].items()}
    for added in tokenizer["added_tokens"]:
        token_type = gguf.TokenType.CONTROL if added["special"] else gguf.TokenType.USER_DEFINED
        tokens[added["id"]] = (added["content"], token_type)
    texts, types = zip(*(tokens[token_id] for token_id in range(config["vocab_size"])), strict=True)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("llama-bpe")
    writer.add_token_list(texts)
    writer.add_token_types(types)
    writer.add_token_merges([" ".join(pair) for pair in tokenizer["model"]["merges"]])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)


def _add_tensor_info(writer: gguf.GGUFWriter, config: dict[str, Any], tensors: dict[str, NDArray[np.uint16]]) -> None:
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.SMOLLM3, config["num_hidden_layers"])
    for name, tensor in tensors.items():
        quantization = _select_quantization(name, tensor)
        gguf_name = names.get_name(name, try_suffixes=(".weight",))
        assert gguf_name, name
        shape = gguf.quant_shape_to_byte_shape(tensor.shape, quantization)
        writer.add_tensor_info(gguf_name, shape, np.dtype(np.uint8), int(np.prod(shape)), quantization)


def _select_quantization(name: str, tensor: NDArray[np.uint16]) -> GGMLQuantizationType:
    if tensor.ndim == 1:
        return GGMLQuantizationType.F32
    return (
        GGMLQuantizationType.Q8_0 if any(part in name for part in HIGH_PRECISION_TENSORS) else GGMLQuantizationType.Q4_0
    )


def _permute_rotary_rows(name: str, tensor: NDArray[np.uint16], config: dict[str, Any]) -> NDArray[np.uint16]:
    """Reorder rows for RoPE: the source pairs the two halves of each head, and llama.cpp pairs adjacent rows."""
    if not name.endswith(("q_proj.weight", "k_proj.weight")):
        return tensor
    head_count = config["num_attention_heads" if "q_proj" in name else "num_key_value_heads"]
    return tensor.reshape(head_count, 2, -1, tensor.shape[1]).swapaxes(1, 2).reshape(tensor.shape)


def _quantize_tensor(tensor: NDArray[np.uint16], quantization: GGMLQuantizationType) -> NDArray[Any]:
    batches = (tensor[start : start + BATCH_ROW_COUNT] for start in range(0, len(tensor), BATCH_ROW_COUNT))
    # A bfloat16 is the upper half of a float32.
    return np.concatenate(
        [gguf.quantize((rows.astype(np.uint32) << 16).view(np.float32), quantization) for rows in batches]
    )
