"""Download the models of the examples and benchmarks, which are run with no network."""

from huggingface_hub import snapshot_download

for model in ("sentence-transformers/all-MiniLM-L6-v2", "distilbert/distilgpt2"):
    snapshot_download(
        model,
        allow_patterns=[
            "config.json",
            "generation_config.json",
            "merges.txt",
            "model.safetensors",
            "special_tokens_map.json",
            "tokenizer*.json",
            "vocab.*",
        ],
    )
