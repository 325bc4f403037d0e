"""What a chat or text completion can have besides its text: log probabilities, token ids and routed experts."""

from collections.abc import Iterable, Iterator

from msgspec import Struct

from lockgate.api.pieces import json_array, json_ids, json_text
from lockgate.api.wire import Json
from lockgate.events import Echo, Event, Outcome, Tokens
from lockgate.logprobs import Logprobs, TokenLogprob


class Extras(Struct, frozen=True):
    """Which of them a request asks for."""

    include_usage: bool = False
    alternatives: int | None = None
    """How many stand beside each token of the output. None asks for no log probabilities."""
    prompt_alternatives: int | None = None
    """The same for vLLM's `prompt_logprobs`."""
    output_ids: bool = False
    prompt_ids: bool = False
    routed_experts: bool = False
    tokens_as_ids: bool = False
    """Whether log probabilities name a token by its id, and not by its text."""

    @property
    def engine_alternatives(self) -> int | None:
        """The engine scores prompt and output with one number of alternatives, so it is asked for the larger."""
        if self.prompt_alternatives is None:
            return self.alternatives
        return max(self.alternatives or 0, self.prompt_alternatives)

    def narrowed(self, events: Iterable[Event]) -> Iterator[Event]:
        """The events with no more log probabilities for the output than were asked for."""
        for event in events:
            if isinstance(event, Tokens) and self.alternatives != self.engine_alternatives:
                yield Tokens(event.candidate, event.ids, self.output_scores(event.logprobs))
            else:
                yield event

    def output_scores(self, scores: Logprobs | None) -> Logprobs | None:
        return scores.narrowed(self.alternatives) if scores and self.alternatives is not None else None

    def prompt_fields(self, prompt: Echo | None) -> Json:
        fields: Json = {}
        if prompt and self.prompt_ids:
            fields["prompt_token_ids"] = json_ids(prompt.ids)
        if prompt and prompt.logprobs and self.prompt_alternatives is not None:
            scores = prompt.logprobs.narrowed(self.prompt_alternatives)
            fields["prompt_logprobs"] = json_array(_ranked, scores, count=len(scores), weight=4 * scores.width)
        return fields

    def outcome_fields(self, outcome: Outcome) -> Json:
        """As in SGLang, the routed experts are those of the first choice."""
        report = outcome.choices[0].report
        if self.routed_experts and report:
            return {"sglext": {"routed_experts": json_text(report.routed_experts or "")}}
        return {}


def _ranked(token: TokenLogprob) -> dict[int, Json] | None:
    """One place of a prompt, in vLLM's form. The rank of its own token is known only if that is an alternative."""
    if token.logprob is None:
        return None
    ranks = {other.id: rank for rank, other in enumerate(token.alternatives, start=1)}
    return {
        each.id: {
            "logprob": each.logprob,
            "rank": ranks.get(each.id),
            "decoded_token": each.piece.decode(errors="replace"),
        }
        for each in (token, *token.alternatives)
    }
