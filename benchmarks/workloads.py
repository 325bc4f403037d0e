"""Timed requests for the routing benchmark: a trace's, or generated ones."""

import json
import random
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from benchmarks import model

_TRACE_BLOCK_TOKENS = 512
_WORD_CHARACTERS = 4
_POOL_WORDS = 2**20


class Passage(NamedTuple):
    """Text that is made up from its id: equal ids give equal text."""

    id: int
    tokens: int

    @property
    def text(self) -> str:
        words, pool = _vocabulary()
        # Two words spell the id, so that different passages differ from their start.
        high, low = divmod(self.id, len(words))
        start = self.id * 7919 % (_POOL_WORDS // 2) * _WORD_CHARACTERS
        size = self.tokens * _WORD_CHARACTERS
        return (words[low] + words[high % len(words)] + pool[start : start + size])[:size]


class Request(NamedTuple):
    at: float
    turns: Sequence[tuple[str, Sequence[Passage]]]
    output_tokens: int

    @property
    def messages(self) -> list[dict[str, str]]:
        return [{"role": role, "content": "".join(part.text for part in parts)} for role, parts in self.turns]


@cache
def _vocabulary() -> tuple[list[str], str]:
    """Words of one token and four characters, about the ratio of English, and a long run of them."""
    pieces = (model.tokenizer().decode([token]) for token in range(model.tokenizer().get_vocab_size()))
    words = [word for word in pieces if len(word) == _WORD_CHARACTERS and word[0] == " " and word[1:].isalpha()]
    words = [word for word in words if word.isascii() and len(model.tokenizer().encode(word).ids) == 1]
    return words, "".join(random.Random(0).choices(words, k=_POOL_WORDS))


def mooncake(path: Path, pace: float, seconds: float) -> list[Request]:
    """The start of a trace in Mooncake's format, `pace` times as fast as it was recorded."""
    requests = []
    for line in path.read_text(encoding="utf-8-sig").split("\n"):
        if not line.strip():
            continue
        record = json.loads(line)
        if (at := record["timestamp"] / 1000 / pace) >= seconds:
            break
        passages = [
            Passage(block, min(_TRACE_BLOCK_TOKENS, record["input_length"] - position * _TRACE_BLOCK_TOKENS))
            for position, block in enumerate(record["hash_ids"])
        ]
        requests.append(Request(at, [("system", []), ("user", passages)], record["output_length"]))
    return requests


def shared_prompts(seconds: float) -> list[Request]:
    """20 requests a second: one of 400 system prompts of 8,000 tokens, then a question of 500 to 3,000."""
    chance, at = random.Random(1), 0.0
    requests: list[Request] = []
    while (at := at + chance.expovariate(20)) < seconds:
        system, question = Passage(chance.randrange(400), 8000), Passage(400 + len(requests), chance.randint(500, 3000))
        requests.append(Request(at, [("system", [system]), ("user", [question])], chance.randint(100, 400)))
    return requests


def agents(seconds: float) -> list[Request]:
    """An agent starts every second, with one of 4 system prompts of 6,000 tokens, and takes 10 to 30 turns.

    A turn comes 4 to 12 seconds after the one before, and adds its answer and a tool result of about 2,500 tokens.
    """
    chance, requests, start = random.Random(2), [], 0.0
    ids = iter(range(4, 2**20))
    while (start := start + chance.expovariate(1)) < seconds:
        turns, at, size = [("system", [Passage(chance.randrange(4), 6000)])], start, 6000
        for _ in range(chance.randint(10, 30)):
            result, answer = min(20_000, int(chance.lognormvariate(7.3, 1)) + 2), chance.randint(50, 300)
            if at >= seconds or (size := size + result + answer) > 120_000:
                break
            turns.append(("user", [Passage(next(ids), result)]))
            requests.append(Request(at, tuple(turns), answer))
            turns.append(("assistant", [Passage(next(ids), answer)]))
            at += chance.uniform(4, 12)
    return sorted(requests, key=lambda request: request.at)
