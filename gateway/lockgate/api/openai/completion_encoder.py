"""Output events as text completions and their chunks."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import accumulate, chain

from lockgate.api.answer import Answer, by_candidate
from lockgate.api.lines import LINE_CHARACTERS, short_events
from lockgate.api.openai.extras import Extras
from lockgate.api.openai.wire import ChoiceEncoder, each_choice
from lockgate.api.pieces import Output, joined, json_array, json_ids, json_text
from lockgate.api.wire import Json, to_json
from lockgate.events import Echo, Event, Outcome, Text, Tokens, Usage
from lockgate.logprobs import Logprobs

_TEXT_CHUNK = b'%b{"index":%d,"text":%b,"logprobs":null,"finish_reason":null}]}\n\n'
_CONTINUATION_BYTES = bytes(range(0x80, 0xC0))

_Named = tuple[str, float]
"""A token's name and its log probability."""
_Row = tuple[_Named, list[_Named]]


class CompletionEncoder(ChoiceEncoder):
    """Writes one text completion. A chunk has the same form as the whole, for the events since the last chunk."""

    def __init__(self, *, model: str, extras: Extras, echo: bool) -> None:
        super().__init__(id_prefix="cmpl-", model=model, extras=extras)
        self._echo = echo
        self._offsets: dict[int, int] = defaultdict(int)
        """For each candidate, the place in its text at which the next token starts."""

    def whole(self, outcome: Outcome) -> object:
        choices = each_choice(outcome, lambda index, choice: self._choice(index, choice.events, choice.finish))
        return self._whole("text_completion", choices, outcome)

    def begin(self, prompt: Usage) -> Output:
        self._begin_chunks("text_completion")
        return b""

    def events(self, events: Sequence[Event]) -> Output:
        # Nearly always, a read brings one short piece of text.
        if len(events) == 1 and self._extras.alternatives is None:
            event = events[0]
            if type(event) is Text and len(event.text) <= LINE_CHARACTERS:
                return _TEXT_CHUNK % (self._chunk_head, event.candidate, to_json(event.text))
        return joined(self._chunks(events))

    def end(self, outcome: Outcome) -> Output:
        finishes = [self._chunk(self._choice(index, (), choice.finish)) for index, choice in enumerate(outcome.choices)]
        return joined([*finishes, self._last_chunks(outcome)])

    def _chunks(self, events: Sequence[Event]) -> Iterator[Output]:
        """Tokens go in the chunk of their text. The choices are made at once, since they move the offsets."""
        choices = []
        for index, own in by_candidate(events).items():
            run: list[Event] = []
            for event in short_events(own):
                if run and not (isinstance(run[-1], Tokens) and isinstance(event, Text)):
                    choices.append(self._choice(index, run, None))
                    run = []
                run.append(event)
            choices.append(self._choice(index, run, None))
        return map(self._chunk, choices)

    def _choice(self, index: int, events: Sequence[Event], finish: str | None) -> Json:
        extras = self._extras
        text = "".join([event.text for event in events if isinstance(event, (Text, Echo))])
        logprobs = None if extras.alternatives is None else self._logprob_table(index, events)
        choice = {"index": index, "text": json_text(text), "logprobs": logprobs, "finish_reason": finish}
        if extras.output_ids:
            choice["token_ids"] = json_ids(Answer.of(events).ids)
        if events and isinstance(events[0], Echo):
            choice |= extras.prompt_fields(events[0])
        return choice

    def _logprob_table(self, index: int, events: Sequence[Event]) -> Json:
        echo = None
        output = Logprobs()
        for event in self._extras.narrowed(events):
            if isinstance(event, Echo) and self._echo:
                echo = Echo(event.candidate, event.text, self._extras.output_scores(event.logprobs))
                self._offsets[index] = len(event.text)
            elif isinstance(event, Tokens) and event.logprobs:
                output += event.logprobs
        *offsets, self._offsets[index] = accumulate(_widths(output), initial=self._offsets[index])
        runs = [echo.logprobs, output] if echo and echo.logprobs else [output]
        count = sum(map(len, runs))
        own_entries = chain.from_iterable(run.bare().rows(self._named) for run in runs)
        own_values = chain.from_iterable(run.values[:: run.width] for run in runs)
        rows = chain.from_iterable(run.rows(self._named) for run in runs)
        return {
            "tokens": json_array(_name, own_entries, count=count),
            # A prompt's first token has NaN, which is written as null.
            "token_logprobs": json_array(float, own_values, count=count),
            "top_logprobs": json_array(_alternatives, rows, count=count, weight=runs[0].width),
            "text_offset": json_array(int, chain(_echo_offsets(echo), offsets), count=count),
        }

    def _named(self, ids: list[int], pieces: list[bytes], values: list[float]) -> Iterator[_Named]:
        return zip(self._token_names(ids, pieces), values, strict=True)


def _name(row: _Row) -> str:
    (name, _), _ = row
    return name


def _alternatives(row: _Row) -> dict[str, float] | None:
    (name, logprob), alternatives = row
    if math.isnan(logprob):
        return None
    # As at OpenAI, the token itself is always among its alternatives.
    return dict([*alternatives, (name, logprob)])


def _echo_offsets(echo: Echo | None) -> Iterator[int]:
    if echo and echo.logprobs:
        widths = _widths(echo.logprobs)
        # The tokenizer may have put a start token or a space before the client's text.
        offset = min(0, len(echo.text) - sum(widths))
        for width in widths:
            yield max(0, offset)
            offset += width


def _widths(scores: Logprobs) -> list[int]:
    """Each token's length in characters. A character counts for the token that has its first byte."""
    return [len(piece.translate(None, _CONTINUATION_BYTES)) for piece in map(scores.piece, scores.token_ids())]
