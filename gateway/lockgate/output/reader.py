"""One candidate's output: token ids in, events out."""

from codecs import utf_8_decode
from typing import Literal

from lockgate.errors import GenerationFailed
from lockgate.events import Event, Finish, Text
from lockgate.generation import Constraint
from lockgate.output.answer import Answer, Ended
from lockgate.output.cursor import CutShort
from lockgate.output.formats import HARMONY_ANSWER, HARMONY_REASONING, HARMONY_TURN
from lockgate.output.plan import Plan, Start
from lockgate.output.scanner import Scanner


class Reader:
    ended = False
    """A stop string or a limit on calls or text has ended the candidate: feed no more, and close with "stop"."""
    paused = False
    """The answer's grammar must start: stop the engine, `resume`, and continue from `ids` under `constraint`."""
    may_end_early = False
    needs_check = False
    stop_string: str | None = None
    reasoning_tokens = 0
    _answer: Answer | None = None
    _scanner: Scanner | None = None
    _before_grammar = False
    _checks_text = False
    _grammar_from = 0
    _partial = b""
    """The first bytes of a character."""

    def __init__(self, plan: Plan, candidate: int) -> None:
        self._plan = plan
        self._candidate = candidate
        self.ids: list[int] = []
        """The output that is accepted so far, its end token included."""
        self.constraint: Constraint | None = plan.constraint
        """The grammar for the next engine call."""
        self.banned_ids = plan.banned_ids
        scans = plan.calling or plan.start != "answer" or plan.reasoning is HARMONY_REASONING
        if scans or plan.stops or plan.schema or plan.drops_space or plan.max_characters:
            self._answer = Answer(plan, candidate)
            if plan.constraint and plan.start != "answer":
                self._before_grammar = True
                self.constraint = None
            if scans:
                self._scanner = Scanner(plan, self._answer, plan.start, reasoning_only=self._before_grammar)
                self._scanner.cursor.text = plan.begun
            self.may_end_early = plan.has_limits or self._before_grammar

    @property
    def under_grammar(self) -> bool:
        """Whether some of `ids` were made under `constraint`, which another engine call would start afresh."""
        return self.constraint is not None and len(self.ids) > self._grammar_from

    @property
    def tentative(self) -> bool:
        """Whether `ids` may yet be dropped, because a grammar must start and no reasoning has come first."""
        return self._before_grammar and self._scanner is not None and not self._scanner.reasoned

    def feed(self, ids: list[int], out: list[Event]) -> None:
        if not ids:
            return
        plan, answer = self._plan, self._answer
        ends = ids[-1] in plan.end_ids
        data = self._partial + b"".join(map(plan.spelling, ids[:-1] if ends and not plan.shows_end else ids))
        text, used = utf_8_decode(data, "replace", False)
        if answer is None:
            self.ids += ids
            self._partial = data[used:]
            if text:
                out.append(Text(self._candidate, text))
            return
        try:
            if self._is_uneventful(text, answer) and not (ends and self._before_grammar):
                self.ids += ids
                self._partial = data[used:]
                self._push(text, answer)
            else:
                self._feed_singly(ids, answer)
        except Ended:
            self.ended = True
            self.stop_string = answer.stop_string
        answer.drain(out)

    def resume(self) -> None:
        self.paused = False
        self.constraint = self._plan.constraint
        self._grammar_from = len(self.ids)

    def close(self, finish: Literal["stop", "length"], out: list[Event]) -> Finish:
        rest = self._partial.decode(errors="replace")
        answer, calling = self._answer, self._plan.calling
        if answer is None:
            if rest:
                out.append(Text(self._candidate, rest))
            return finish
        if not self.ended:
            self._flush(rest, finish, answer)
        answer.drain(out)
        self.stop_string = answer.stop_string
        if (finish == "length" or answer.room == 0) and not self.stop_string:
            self.needs_check = bool(answer.strict_calls)
            return "length"
        if calling and calling.required and not answer.calls:
            raise GenerationFailed("missing_tool_call", "The model stopped without the tool call that was required.")
        self._checks_text = self._plan.schema is not None and not answer.calls and not self.stop_string
        self.needs_check = self._checks_text or bool(answer.strict_calls)
        return "tool_calls" if answer.calls else "stop"

    def check(self) -> None:
        """After `close`, if `needs_check`. It can take long, so it belongs in a thread."""
        plan, answer = self._plan, self._answer
        if answer is None:
            return
        for name, arguments in answer.strict_calls:
            if plan.calling and not plan.calling.schemas[name].accepts(arguments):
                raise GenerationFailed("schema_violation", "The model's arguments do not fit the strict tool's schema.")
        if plan.schema and self._checks_text and not plan.schema.accepts("".join(answer.strict_text)):
            raise GenerationFailed("schema_violation", "The model's answer does not fit the strict schema.")

    def _is_uneventful(self, text: str, answer: Answer) -> bool:
        """Whether nothing can begin or end in this text, so that no token's exact place matters."""
        if self._scanner:
            wakers = self._scanner.cursor.wakers
            if wakers is None or not wakers.isdisjoint(text):
                return False
        return not answer.would_stop(text)

    def _feed_singly(self, ids: list[int], answer: Answer) -> None:
        plan = self._plan
        for id in ids:
            ends = id in plan.end_ids
            if ends and self._before_grammar:
                self._pause(answer)
                return
            self.ids.append(id)
            if ends and not plan.shows_end:
                continue
            data = self._partial + plan.spelling(id)
            text, used = utf_8_decode(data, "replace", False)
            self._partial = data[used:]
            self._push(text, answer)
            if self._before_grammar and self._scanner and self._scanner.done:
                self._pause(answer)
                return

    def _push(self, text: str, answer: Answer) -> None:
        answer.stops_apply = len(self.ids) >= self._plan.min_tokens
        scanner = self._scanner
        if scanner is None:
            if text:
                answer.say(text)
            return
        was_reasoning = scanner.reasoning
        scanner.push(text)
        if was_reasoning or scanner.reasoning:
            self.reasoning_tokens = len(self.ids)

    def _pause(self, answer: Answer) -> None:
        """Leaves `ids` just where the answer begins, writing for the model whatever leads there."""
        plan, scanner = self._plan, self._scanner
        assert plan.reasoning is not None and scanner is not None
        forced = ""
        if not scanner.reasoned:
            self.ids.clear()
        elif scanner.reasoning:
            scanner.finish()
            forced = plan.reasoning.close
        elif beyond := scanner.cursor.text.encode() + self._partial:
            # The token that ended the reasoning also began the answer.
            forced = plan.spelling(self.ids.pop()).removesuffix(beyond).decode(errors="ignore")
        start: Start = "answer"
        if plan.reasoning is HARMONY_REASONING:
            forced += HARMONY_TURN if scanner.reasoned else ""
            if plan.calling:
                start = "turn"
            else:
                forced += HARMONY_ANSWER
        elif scanner.reasoned:
            forced += plan.reasoning_gap
        if forced:
            self.ids += plan.vocabulary.encode(forced)
        self._partial = b""
        self._scanner = Scanner(plan, answer, start)
        self._before_grammar = False
        self.paused = True
        self.may_end_early = plan.has_limits

    def _flush(self, rest: str, finish: Literal["stop", "length"], answer: Answer) -> None:
        try:
            if rest:
                self._push(rest, answer)
            if self._scanner:
                self._scanner.finish()
        except Ended:
            return
        except CutShort:
            if finish == "stop":
                message = "The model stopped in the middle of a tool call."
                raise GenerationFailed("malformed_tool_call", message) from None
        answer.end_text(keep_space=True)
