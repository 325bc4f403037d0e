"""Keeps the lines of a stream short. Go's line reader fails above 64 KiB by default, and aiohttp's above 128 KiB."""

from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from lockgate.events import CallArguments, Echo, Event, Reasoning, Text, Tokens
from lockgate.logprobs import Logprobs

# In JSON a character takes at most six bytes, an id seven, and a log probability usually under a hundred.
LINE_CHARACTERS = 4096
LINE_IDS = 2048
LINE_LOGPROBS = 256


def short_texts(text: str) -> Iterator[str]:
    return (text[start : start + LINE_CHARACTERS] for start in range(0, len(text), LINE_CHARACTERS))


def short_events(events: Iterable[Event]) -> Iterator[Event]:
    """The same output, in events that each fit a line. A prompt's ids and log probabilities stay in one."""
    for event in events:
        if isinstance(event, Text | Reasoning | CallArguments) and len(event.text) > LINE_CHARACTERS:
            yield from (replace(event, text=text) for text in short_texts(event.text))
        elif isinstance(event, Echo) and len(event.text) > LINE_CHARACTERS and not event.logprobs:
            yield replace(event, text="")
            yield from (Text(event.candidate, text) for text in short_texts(event.text))
        elif isinstance(event, Tokens):
            yield from _short_tokens(event)
        else:
            yield event


def short_runs(scores: Logprobs) -> list[Logprobs]:
    step = _tokens_in_a_line(scores)
    if len(scores) <= step:
        return [scores]
    return [scores.between(start, start + step) for start in range(0, len(scores), step)]


def fit_one_line(tokens: Tokens, text: Text) -> bool:
    """Whether these are of one candidate, and `short_events` would cut neither."""
    are_short = len(tokens.ids) <= _tokens_in_a_line(tokens.logprobs) and len(text.text) <= LINE_CHARACTERS
    return are_short and tokens.candidate == text.candidate


def _tokens_in_a_line(scores: Logprobs | None) -> int:
    return max(1, LINE_LOGPROBS // scores.width) if scores else LINE_IDS


def _short_tokens(tokens: Tokens) -> Iterator[Tokens]:
    scores = tokens.logprobs
    step = _tokens_in_a_line(scores)
    if len(tokens.ids) <= step:
        yield tokens
        return
    for start in range(0, len(tokens.ids), step):
        end = start + step
        yield Tokens(tokens.candidate, tokens.ids[start:end], scores.between(start, end) if scores else None)
