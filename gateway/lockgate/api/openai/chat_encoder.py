"""Output events as chat completions and their chunks."""

from collections.abc import Iterable, Iterator, Sequence

from lockgate.api.answer import Answer
from lockgate.api.lines import LINE_CHARACTERS, fit_one_line, short_events
from lockgate.api.openai.chat_form import ChatForm, ReasoningMover
from lockgate.api.openai.extras import Extras
from lockgate.api.openai.wire import ChoiceEncoder, each_choice, logprob_entries
from lockgate.api.pieces import Output, joined, json_ids
from lockgate.api.wire import Json, to_json
from lockgate.events import CallArguments, CallStart, Choice, Echo, Event, Outcome, Reasoning, Text, Tokens, Usage
from lockgate.logprobs import Logprobs

_TEXT_CHUNK = b'%b{"index":%d,"delta":{"content":%b},"logprobs":null,"finish_reason":null}]}\n\n'


class ChatEncoder(ChoiceEncoder):
    """Writes one chat completion, whole or as chunks."""

    def __init__(self, *, model: str, choices: int, extras: Extras, form: ChatForm) -> None:
        super().__init__(id_prefix="chatcmpl-", model=model, extras=extras)
        self._choices = choices
        self._form = form
        self._mover = None if form.reasoning == "apart" else ReasoningMover(form.reasoning)

    def whole(self, outcome: Outcome) -> object:
        body = self._whole("chat.completion", each_choice(outcome, self._choice), outcome)
        # The prompt is the same for all choices, and vLLM's clients look for it at the top.
        events = outcome.choices[0].events
        if events and isinstance(events[0], Echo):
            body |= self._extras.prompt_fields(events[0])
        return body

    def begin(self, prompt: Usage) -> Output:
        self._begin_chunks("chat.completion.chunk")
        chunks = [self._delta(index, {"role": "assistant", "content": ""}) for index in range(self._choices)]
        if self._form.echoed:
            chunks.append(joined(self._chunks(Text(index, self._form.echoed) for index in range(self._choices))))
        return joined(chunks)

    def events(self, events: Sequence[Event]) -> Output:
        # Nearly always, a read brings one short piece of text.
        if len(events) == 1 and not self._mover:
            event = events[0]
            if type(event) is Text and len(event.text) <= LINE_CHARACTERS:
                return _TEXT_CHUNK % (self._chunk_head, event.candidate, to_json(event.text))
        events = self._as_asked(events)
        # With log probabilities, it brings a few tokens and their text.
        if len(events) == 2:
            tokens, text = events
            if type(tokens) is Tokens and type(text) is Text and fit_one_line(tokens, text):
                return self._delta(text.candidate, {"content": text.text}, tokens)
        return joined(self._chunks(events))

    def end(self, outcome: Outcome) -> Output:
        choices = enumerate(outcome.choices)
        finishes = [self._delta(index, {}, finish=self._finish_reason(choice)) for index, choice in choices]
        return joined([*finishes, self._last_chunks(outcome)])

    def _as_asked(self, events: Sequence[Event]) -> Sequence[Event]:
        if self._extras.prompt_alternatives is not None:
            events = list(self._extras.narrowed(events))
        return list(self._mover.moved(events)) if self._mover else events

    def _chunks(self, events: Iterable[Event]) -> Iterator[Output]:
        # Tokens go in the chunk of their text, or in one of their own if they gave no text.
        tokens: Tokens | None = None
        for event in short_events(events):
            if tokens and not (isinstance(event, Text) and event.candidate == tokens.candidate):
                yield self._delta(tokens.candidate, {}, tokens)
                tokens = None
            if isinstance(event, Text):
                yield self._delta(event.candidate, {"content": event.text}, tokens)
                tokens = None
            elif isinstance(event, Reasoning):
                yield self._delta(event.candidate, {"reasoning_content": event.text})
            elif isinstance(event, CallArguments | CallStart):
                yield self._delta(event.candidate, self._call_delta(event))
            elif isinstance(event, Tokens) and (event.logprobs or self._extras.output_ids):
                tokens = event
            elif isinstance(event, Echo) and event.candidate == 0:
                yield self._chunk_without_choices(self._extras.prompt_fields(event))
        if tokens:
            yield self._delta(tokens.candidate, {}, tokens)

    def _call_delta(self, event: CallStart | CallArguments) -> Json:
        call: Json
        if isinstance(event, CallStart):
            call = {"index": event.index, **_call(event.id, event.name, "")}
        else:
            call = {"index": event.index, "function": {"arguments": event.text}}
        return {"function_call": call["function"]} if self._form.uses_functions else {"tool_calls": [call]}

    def _delta(self, index: int, delta: Json, tokens: Tokens | None = None, finish: str | None = None) -> Output:
        choice = {"index": index, "delta": delta, "logprobs": None, "finish_reason": finish}
        if tokens and tokens.logprobs:
            choice["logprobs"] = self._logprobs(tokens.logprobs)
        if tokens and self._extras.output_ids:
            choice["token_ids"] = tokens.ids
        return self._chunk(choice)

    def _choice(self, index: int, choice: Choice) -> Json:
        extras = self._extras
        answer = Answer.of(self._as_asked(choice.events))
        body: Json = {
            "index": index,
            "message": self._message(answer),
            "logprobs": None if extras.alternatives is None else self._logprobs(answer.logprobs),
            "finish_reason": self._finish_reason(choice),
        }
        if extras.output_ids:
            # vLLM's clients read the first name, and SGLang's the second.
            body["token_ids"] = body["response_token_ids"] = json_ids(answer.ids)
        if extras.prompt_ids and answer.echo:
            body["prompt_token_ids"] = json_ids(answer.echo.ids)
        return body

    def _message(self, answer: Answer) -> Json:
        text = self._form.echoed + answer.text
        message: Json = {"role": "assistant", "content": text if text or not answer.calls else None, "refusal": None}
        if reasoning := answer.reasoning:
            message["reasoning_content"] = reasoning
        if answer.calls:
            calls = [_call(call.id, call.name, call.text) for call in answer.calls]
            message |= {"function_call": calls[0]["function"]} if self._form.uses_functions else {"tool_calls": calls}
        return message

    def _logprobs(self, scored: Logprobs) -> Json:
        return {"content": logprob_entries(scored, self._token_names), "refusal": None}

    def _finish_reason(self, choice: Choice) -> str:
        return "function_call" if choice.finish == "tool_calls" and self._form.uses_functions else choice.finish


def _call(call_id: str, name: str, arguments: str) -> Json:
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}
