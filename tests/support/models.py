"""Small public models, fetched at test time into the Hugging Face cache."""

from functools import cache
from pathlib import Path

from huggingface_hub import snapshot_download, try_to_load_from_cache

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
GRANITE = "ibm-granite/granite-4.0-350m"
EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"

SMALL_FILES = ["*.json", "*.jinja", "*.txt"]


@cache
def model_folder(hub_id: str) -> Path:
    """A folder with the model's tokenizer, configs and chat template. Treat it as read-only."""
    return _snapshot(hub_id, SMALL_FILES, required=["config.json", "tokenizer.json", "tokenizer_config.json"])


@cache
def model_with_weights(hub_id: str) -> Path:
    model_folder(hub_id)
    return _snapshot(hub_id, [*SMALL_FILES, "model.safetensors"], required=["model.safetensors"])


def _snapshot(hub_id: str, patterns: list[str], required: list[str]) -> Path:
    cached = [try_to_load_from_cache(hub_id, name) for name in required]
    if all(isinstance(path, str) for path in cached):
        return Path(cached[0]).parent
    return Path(snapshot_download(hub_id, allow_patterns=patterns, ignore_patterns=["onnx/*", "runs/*"]))
