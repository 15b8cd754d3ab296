"""Download the model of the examples and benchmarks, which are run with no network."""

from huggingface_hub import snapshot_download

snapshot_download(
    "sentence-transformers/all-MiniLM-L6-v2",
    allow_patterns=[
        "config.json",
        "model.safetensors",
        "special_tokens_map.json",
        "tokenizer*.json",
        "vocab.txt",
    ],
)
