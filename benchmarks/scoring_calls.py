"""A load for each route that scores. Scale 1 is 20 texts of about 100 tokens."""

import json
import math
from collections.abc import Callable
from typing import Any

from benchmarks import model, scorers
from benchmarks.calls import USERS
from benchmarks.client import Answer, WrongAnswer
from benchmarks.load import PROSE, Load

_TEXTS = 20
_TEXT_CHARACTERS = 425
_QUERY = "How does an assignment bind a name?"


def _texts(scale: int) -> list[str]:
    return [PROSE[place * _TEXT_CHARACTERS :][:_TEXT_CHARACTERS] for place in range(_TEXTS * scale)]


def _load(path: str, fields: dict[str, object], count: int, are_right: Callable[[Any], list[bool]]) -> Load:
    """`are_right` judges each of an answer's results."""
    body = json.dumps({"model": model.NAME, **fields}).encode()

    def check(answer: Answer) -> None:
        try:
            is_right = are_right(json.loads(answer.body)) == [True] * count
        except (LookupError, ValueError):
            is_right = False
        if not is_right:
            raise WrongAnswer(f"{path} did not give the engine's numbers: {answer.body[:200]!r}")

    return Load(USERS, 0, lambda _: body, check, path)


def _is_close(given: float, expected: float) -> bool:
    return math.isclose(given, expected, abs_tol=1e-6)


def rerank(scale: int) -> Load:
    def are_right(answer: Any) -> list[bool]:
        # smg keeps SGLang's name for a score.
        scores = [each.get("relevance_score", each.get("score")) for each in answer["results"]]
        return [_is_close(score, scorers.RELEVANCE) for score in scores]

    texts = _texts(scale)
    fields = {"query": _QUERY, "documents": texts, "return_documents": True, "raw_scores": True}
    return _load("/v1/rerank", fields, len(texts), are_right)


def classify(scale: int) -> Load:
    def are_right(answer: Any) -> list[bool]:
        return [_is_close(each["probs"][-1], scorers.CLASS_PROBABILITIES[-1]) for each in answer["data"]]

    texts = _texts(scale)
    return _load("/v1/classify", {"input": texts}, len(texts), are_right)


def score(scale: int) -> Load:
    def are_right(answer: Any) -> list[bool]:
        return [_is_close(row[0], math.exp(scorers.LOGPROBS[0])) for row in answer["scores"]]

    texts = _texts(scale)
    return _load("/v1/score", {"query": _QUERY, "items": texts, "label_token_ids": [9805, 787]}, len(texts), are_right)
