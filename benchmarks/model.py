"""The simulated model: a real tokenizer and chat template, and the fixed answers that its engines give."""

import json
import random
import shutil
from array import array
from functools import cache
from pathlib import Path
from typing import Literal

from huggingface_hub import hf_hub_download
from msgspec import Struct
from tokenizers import CompiledTokenizer, Tokenizer

STATE = Path(__file__).parents[1] / ".state" / "benchmarks"
FOLDER = STATE / "model"
NAME = "sim"
CONTEXT_TOKENS = 131_072
EMBEDDING_WIDTH = 1024
END_ID = 2

_SOURCE = "HuggingFaceTB/SmolLM2-135M-Instruct"
_MARKERS = ("<tool_call>", "</tool_call>", "<think>", "</think>")
_WORDS = " the| quick| brown| fox|,| jumps| over| lazy| dog|.| and| runs| home| again| today".split("|")  # noqa: SIM905

Style = Literal["prose", "tool", "reasoning"]


class Script(Struct, frozen=True, eq=False):
    """An answer, token by token."""

    ids: list[int]
    pieces: list[str]

    @property
    def stops(self) -> bool:
        return self.ids[-1] == END_ID


def prepare() -> None:
    """Write the model's folder: the source's files with a long context, and markers for tools and reasoning."""
    FOLDER.mkdir(parents=True, exist_ok=True)
    for name in "tokenizer_config.json", "generation_config.json", "config.json":
        shutil.copyfile(hf_hub_download(_SOURCE, name), FOLDER / name)
    extended = json.loads(Path(hf_hub_download(_SOURCE, "tokenizer.json")).read_bytes())
    for token, marker in enumerate(_MARKERS, len(extended["model"]["vocab"])):
        extended["added_tokens"].append(
            extended["added_tokens"][0] | {"id": token, "content": marker, "special": False}
        )
    (FOLDER / "tokenizer.json").write_text(json.dumps(extended))
    config = json.loads((FOLDER / "config.json").read_bytes())
    config |= {"max_position_embeddings": CONTEXT_TOKENS, "vocab_size": tokenizer().get_vocab_size()}
    (FOLDER / "config.json").write_text(json.dumps(config))


@cache
def tokenizer() -> CompiledTokenizer:
    return Tokenizer.from_file(str(FOLDER / "tokenizer.json")).compile()


def _words(count: int) -> list[str]:
    return [_WORDS[(position * position + position // 3) % len(_WORDS)] for position in range(count)]


@cache
def prose(tokens: int) -> str:
    """What a client must receive when it asks for this many tokens."""
    return "".join(_words(tokens))


@cache
def vector() -> list[float]:
    """Every embedding. As a model's, its numbers are 32-bit floats, which take about 20 characters in JSON."""
    draw = random.Random(0).gauss
    return array("f", [draw(0, 0.03) for _ in range(EMBEDDING_WIDTH)]).tolist()


def likeliest(token: int, count: int) -> list[tuple[float, int]]:
    """The log probabilities and ids of the likeliest tokens, at a place where this one was the first of them."""
    return [(-0.7594256401062012 - rank, token + rank) for rank in range(count)]


@cache
def _tokens_of(text: str) -> list[tuple[int, str]]:
    return [(token, tokenizer().decode([token])) for token in tokenizer().encode(text).ids]


# Tokens of a script that are not prose: its markers, the call's JSON and the end token all fit in this many.
FRAME_TOKENS = 32


@cache
def script(style: Style, limit: int) -> Script:
    """Prose runs into the limit. The other styles wrap `limit - FRAME_TOKENS` tokens of prose, and stop."""
    if style == "prose" or limit <= FRAME_TOKENS:
        parts = _words(limit)
    elif style == "tool":
        opening = '<tool_call>\n{"name": "note", "arguments": {"text": "'
        parts = [opening, *_words(limit - FRAME_TOKENS), '"}}\n</tool_call>', "<|im_end|>"]
    else:
        parts = ["<think>", *_words(limit - FRAME_TOKENS), "</think>", "Done", "<|im_end|>"]
    tokens = [token for part in parts for token in _tokens_of(part)]
    return Script([token for token, _ in tokens], [piece for _, piece in tokens])
