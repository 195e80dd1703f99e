"""Convert a Llama-shaped model to GGUF: to_gguf.py REPO OUT. conda-forge's llama.cpp has no converter."""

import json
import sys
from pathlib import Path

import gguf
import numpy as np
from huggingface_hub import hf_hub_download

repo, out = sys.argv[1:]


def load(name):
    return json.loads(Path(hf_hub_download(repo, name)).read_bytes())


cfg, tok, tok_cfg = load("config.json"), load("tokenizer.json"), load("tokenizer_config.json")
heads, kv_heads = cfg["num_attention_heads"], cfg["num_key_value_heads"]

w = gguf.GGUFWriter(out, "llama")
w.add_name(repo)
w.add_file_type(gguf.LlamaFileType.ALL_F32)
w.add_block_count(cfg["num_hidden_layers"])
w.add_context_length(cfg["max_position_embeddings"])
w.add_embedding_length(cfg["hidden_size"])
w.add_feed_forward_length(cfg["intermediate_size"])
w.add_head_count(heads)
w.add_head_count_kv(kv_heads)
w.add_rope_freq_base(cfg["rope_theta"])
w.add_rope_dimension_count(cfg["hidden_size"] // heads)
w.add_layer_norm_rms_eps(cfg["rms_norm_eps"])

vocab = tok["model"]["vocab"]
tokens = sorted(vocab, key=vocab.get)
special = {t["content"] for t in tok["added_tokens"] if t["special"]}
w.add_tokenizer_model("gpt2")
w.add_tokenizer_pre("smollm")
w.add_token_list(tokens)
w.add_token_types([gguf.TokenType.CONTROL if t in special else gguf.TokenType.NORMAL for t in tokens])
w.add_token_merges([m if isinstance(m, str) else " ".join(m) for m in tok["model"]["merges"]])
w.add_bos_token_id(cfg["bos_token_id"])
w.add_eos_token_id(cfg["eos_token_id"])
w.add_add_bos_token(False)
w.add_chat_template(tok_cfg["chat_template"])

raw = np.memmap(hf_hub_download(repo, "model.safetensors"), np.uint8, "r")
start = 8 + int.from_bytes(raw[:8].tobytes(), "little")
index = json.loads(raw[8:start].tobytes())
index.pop("__metadata__", None)
names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, cfg["num_hidden_layers"])
for name, t in index.items():
    assert t["dtype"] == "BF16", (name, t["dtype"])
    lo, hi = t["data_offsets"]
    bits = np.array(raw[start + lo : start + hi]).view(np.uint16)
    x = (bits.astype(np.uint32) << 16).view(np.float32).reshape(t["shape"])
    if name.endswith(("q_proj.weight", "k_proj.weight")):  # rotary halves -> pairs
        n = heads if "q_proj" in name else kv_heads
        x = x.reshape(n, 2, -1, x.shape[1]).swapaxes(1, 2).reshape(x.shape)
    w.add_tensor(names.get_name(name, try_suffixes=(".weight",)), x)
w.write_header_to_file()
w.write_kv_data_to_file()
w.write_tensors_to_file()
w.close()
