"""What every load needs: text of an exact length, and a streamed chat whose answer is checked."""

import json
import random
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import cache

from benchmarks import model
from benchmarks.client import Answer, Connection, WrongAnswer, chat, check_chat
from tests.support.timed_engines import WORD

Messages = Sequence[Mapping[str, str]]

_REFUSALS = (429, 503)


@cache
def _words() -> list[str]:
    """Words of one token and four characters, which is about the ratio of English."""
    vocabulary = json.loads((model.FOLDER / "tokenizer.json").read_bytes())["model"]["vocab"]
    words = (token[1:] for token in vocabulary if len(token) == 4 and token[0] == "Ġ")
    return [f" {word}" for word in words if word.isascii() and word.isalpha()]


def text(chance: random.Random, tokens: int) -> str:
    return "".join(chance.choices(_words(), k=tokens))


@dataclass
class Client:
    """Asks one contender, and counts what comes back."""

    ports: Sequence[int]
    refusals: int = 0
    faults: Counter[str] = field(default_factory=Counter)
    """Answers that were wrong or cut off, by what was wrong."""
    _prompt_tokens: int = 0
    _cached_tokens: int = 0

    @property
    def errors(self) -> int:
        return self.refusals + self.faults.total()

    @property
    def cache_hits(self) -> float:
        """The share of the counted prompts' tokens that the engines had cached."""
        return self._cached_tokens / max(1, self._prompt_tokens)

    async def ask(self, messages: Messages, tokens: int, headers: Mapping[str, str] | None = None) -> Answer | None:
        """Gives nothing if the request was refused or its answer was wrong."""
        try:
            answer = await self.post(messages, tokens, headers)
            if answer.status in _REFUSALS:
                self.refusals += 1
                return None
            check_chat(answer, tokens, stream=True, text=WORD * tokens)
        except (WrongAnswer, ConnectionError) as error:
            self.faults[str(error)] += 1
            return None
        return answer

    async def post(self, messages: Messages, tokens: int, headers: Mapping[str, str] | None) -> Answer:
        body = chat(messages, tokens, stream=True, stream_options={"include_usage": True})
        # A Kubernetes Service would choose among several gateways like this.
        with closing(await Connection.open(random.choice(self.ports))) as connection:
            return await connection.post(body, awaits_text=True, headers=headers)

    def count_usage(self, answer: Answer) -> None:
        usage = json.loads(answer.events[-1])["usage"]
        self._prompt_tokens += usage["prompt_tokens"]
        self._cached_tokens += (usage.get("prompt_tokens_details") or {}).get("cached_tokens") or 0
