"""How a scoring is divided into lots, and the memory that they take."""

from collections.abc import Sequence
from itertools import chain

from lockgate.jobs.lots import SLOT_SHARE
from lockgate.prompt.model import Model
from lockgate.prompt.scoring import ScoringPrompts
from lockgate.replicas.replica import Replica
from lockgate.token_ids import PACKED_ID_BYTES

# A lot is a batch or two of an engine's, and at least one prompt.
LOT_TOKENS = 8192
LOT_PROMPTS = 128
# One lot runs while the next waits behind it. The rest go to whichever rank is free first, so a slow one gets fewer.
LOTS_PER_RANK = 2

# A text that is sent as it is counts as a token for at least every so many characters.
_CHARACTERS_PER_TOKEN = 16
# The objects that hold a prompt, its row and its part of the answer.
_PROMPT_BYTES = 512
_KEPT_NUMBER_BYTES = 8
_CHARACTER_BYTES = 4
# While its lot runs, a prompt's tokens are JSON twice over, and it has a frame with the numbers as text and as objects.
_SENT_TOKEN_BYTES = 32
_FRAME_BYTES = 2048
_ARRIVING_NUMBER_BYTES = 256


def divide(prompts: ScoringPrompts, replicas: Sequence[Replica]) -> list[range]:
    capacity = max(rank.capacity for replica in replicas for rank in replica.ranks)
    most_prompts = min(LOT_PROMPTS, capacity * SLOT_SHARE)
    lots = []
    start = 0
    tokens = 0
    for place in range(len(prompts.ids)):
        weight = _weight(prompts, place)
        if place > start and (place - start + 1 > most_prompts or tokens + weight > LOT_TOKENS):
            lots.append(range(start, place))
            start = place
            tokens = 0
        tokens += weight
    return [*lots, range(start, len(prompts.ids))]


def labels_of(prompts: ScoringPrompts, lot: range) -> list[int]:
    """The tokens that any of the lot's prompts wants scored, since one call scores the same after each."""
    return list(dict.fromkeys(chain.from_iterable(prompts.label_ids[lot.start : lot.stop])))


def bytes_to_hold(prompts: ScoringPrompts, lots: Sequence[range], model: Model, *, lots_at_once: int) -> int:
    head_width = len(model.head.labels) if model.head else 0
    numbers = len(prompts.ids) * head_width + sum(map(len, prompts.label_ids))
    kept = len(prompts.ids) * _PROMPT_BYTES + numbers * _KEPT_NUMBER_BYTES
    kept += sum(map(len, prompts.ids)) * PACKED_ID_BYTES
    kept += sum(len(document) for _, document in prompts.pairs) * _CHARACTER_BYTES

    def while_running(lot: range) -> int:
        width = head_width or len(labels_of(prompts, lot))
        sent = sum(_weight(prompts, place) for place in lot) * _SENT_TOKEN_BYTES
        return sent + len(lot) * (_FRAME_BYTES + width * _ARRIVING_NUMBER_BYTES)

    return kept + sum(sorted(map(while_running, lots))[-lots_at_once:])


def _weight(prompts: ScoringPrompts, place: int) -> int:
    tokens = len(prompts.ids[place])
    if not prompts.pairs:
        return tokens
    query, document = prompts.pairs[place]
    return max(tokens, (len(query) + len(document)) // _CHARACTERS_PER_TOKEN)
