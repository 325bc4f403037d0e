"""Log probabilities are packed and written in bulk. Each must still come out as it went in."""

import json
import math
import random

import pytest

from lockgate.api.openai.wire import logprob_entries
from lockgate.api.pieces import framed, pieces_of
from lockgate.engine.logprobs import IMPOSSIBLE, pack


def piece(token):
    return b"\xe2\x82" if token == 7 else b"t%d" % token


def written(logprob, token, text):
    logprob = IMPOSSIBLE if logprob is None else max(logprob, IMPOSSIBLE)
    return {"token": piece(token).decode(errors="backslashreplace"), "logprob": logprob, "bytes": list(piece(token))}


@pytest.mark.parametrize("seed", range(30))
def test_rows_of_any_length_keep_their_entries(seed):
    chance = random.Random(seed)
    alternatives = chance.choice([0, 1, 5, 300])
    oddness = chance.choice([0, 0.01, 0.5])

    def entry():
        logprob = chance.choice([None, -3.4e38, 0, 0.0]) if chance.random() < oddness else -chance.random()
        return [logprob, chance.randrange(500), None]

    def row():
        length = chance.randrange(alternatives + 2) if chance.random() < oddness else alternatives
        return [entry() for _ in range(length)] or None

    own = [entry() for _ in range(chance.choice([1, 4, 5000 // (1 + alternatives)]))]
    rows = [row() for _ in own]
    kept_rows = [(each or [])[:alternatives] for each in rows]

    packed = pack(own, iter(rows), alternatives)
    scores = packed.logprobs
    scores.piece = piece

    assert packed.has_impossible == any(logprob is None for logprob, _, _ in own)
    assert packed.highest_id == max(token for each in (own, *kept_rows) for _, token, _ in each)
    assert json.loads(b"".join(pieces_of(framed(b"", logprob_entries(scores), b"")))) == [
        written(*first) | {"top_logprobs": [written(*other) for other in others]}
        for first, others in zip(own, kept_rows, strict=True)
    ]
    assert [[other.id for other in token.alternatives] for token in scores] == [
        [token for _, token, _ in others] for others in kept_rows
    ]


@pytest.mark.parametrize(
    "bad", [[math.nan, 1], [math.inf, 1], [True, 1], ["0", 1], [-1, -1], [-1, 2**31], [-1, True], [-1], None, {}]
)
@pytest.mark.parametrize("place", range(3))
def test_a_bad_entry_is_refused_at_every_place(bad, place):
    own, *others = [bad if index == place else [-1.5, 1] for index in range(3)]
    with pytest.raises(ValueError):
        pack([own], [others], alternatives=2)
