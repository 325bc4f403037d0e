"""The timed model as seen from outside: its files, its speeds, and what it writes."""

import json
import shutil
from dataclasses import dataclass
from pathlib import Path

from tests.support.models import SMOL, model_folder

CONTEXT_TOKENS = 131_072
WORD = " the"
"""The model writes this one token again and again, until it reaches `max_tokens`."""
WORD_ID = 260

# One layer with one narrow head makes a cache of a million tokens take almost no memory.
_CONFIG = {
    "architectures": ["TimedForCausalLM"],
    "max_position_embeddings": CONTEXT_TOKENS,
    "num_hidden_layers": 1,
    "hidden_size": 8,
    "intermediate_size": 8,
    "num_attention_heads": 1,
    "num_key_value_heads": 1,
}
_NARROW_LOGITS = 300


@dataclass(frozen=True)
class Speeds:
    """How long the model takes.

    The defaults are roughly an 8B model on an H100, with a slower step to spare the CPU. They have not been calibrated
    on a GPU.
    """

    prefill_tokens_per_second: float = 25_000
    step_seconds: float = 0.016
    """The least that any step takes."""
    seconds_per_request: float = 5e-5
    """What each running request adds to a decode step."""
    seconds_per_context_token: float = 3.9e-8
    """What each token of the running requests' contexts adds to a decode step."""


def write_model(folder: Path, speeds: Speeds, whole_vocabulary: bool, catch_up_seconds: float = 0) -> None:
    """Fills the folder with SmolLM2's tokenizer and chat template, and a config that names the timed model.

    The model makes up for waits for the CPU while it is no more than `catch_up_seconds` behind.
    """
    source = model_folder(SMOL)
    for name in ("tokenizer.json", "generation_config.json"):
        shutil.copyfile(source / name, folder / name)

    config = json.loads((source / "config.json").read_text()) | _CONFIG
    logits = config["vocab_size"] if whole_vocabulary else _NARROW_LOGITS
    config["timed"] = {**vars(speeds), "logits": logits, "word_id": WORD_ID, "catch_up_seconds": catch_up_seconds}
    (folder / "config.json").write_text(json.dumps(config))

    tokenizer_config = json.loads((source / "tokenizer_config.json").read_text())
    tokenizer_config["model_max_length"] = CONTEXT_TOKENS
    (folder / "tokenizer_config.json").write_text(json.dumps(tokenizer_config))
