"""Divides an assistant's turn into reasoning, text and tool calls, the same way however it is chunked."""

import re

from lockgate.output.answer import Answer
from lockgate.output.calls import CallScanner
from lockgate.output.cursor import Cursor, Step, malformed
from lockgate.output.formats import HARMONY_REASONING, ReasoningSyntax
from lockgate.output.plan import Plan, Start

_RECIPIENT = re.compile(r"\bto=([^\s<]+)")
_MESSAGE_ENDS = ("<|end|>", "<|return|>", "<|call|>")


class Scanner:
    def __init__(self, plan: Plan, answer: Answer, start: Start, *, reasoning_only: bool = False) -> None:
        self._plan = plan
        self._answer = answer
        self.cursor = Cursor()
        self.reasoning = start == "reasoning"
        """Whether the model is reasoning now."""
        self.reasoned = self.reasoning
        self.done = False
        self._steps = self._turn(start, reasoning_only)

    def push(self, text: str) -> None:
        self.cursor.text += text
        self.done = next(self._steps, True) is True

    def finish(self) -> None:
        """Raises CutShort if the output ended inside markup."""
        self.cursor.over = True
        self.push("")

    def _turn(self, start: Start, reasoning_only: bool) -> Step[None]:
        syntax = self._plan.reasoning
        if syntax is HARMONY_REASONING and not reasoning_only:
            yield from self._channels(start)
            return
        if syntax and start != "answer" and (self.reasoning or (yield from self.cursor.takes(syntax.open))):
            yield from self._reasoning(syntax)
            if not reasoning_only:
                yield from self.cursor.space()
        if not reasoning_only:
            yield from self._text_and_calls()

    def _reasoning(self, syntax: ReasoningSyntax) -> Step[None]:
        self.reasoning = self.reasoned = True
        if not self._plan.mid_reasoning:
            yield from self.cursor.space()
        yield from self.cursor.until((syntax.close,), self._answer.reason)
        self._answer.end_reasoning()
        self.reasoning = False

    def _text_and_calls(self) -> Step[None]:
        cursor, calling, say = self.cursor, self._plan.calling, self._answer.say
        if calling is None:
            yield from cursor.until((), say)
            return
        syntax, calls = calling.syntax, CallScanner(calling, cursor, self._answer)
        opened = yield from cursor.takes(syntax.opener)
        if not opened and syntax.bare:
            opened = yield from cursor.sees(syntax.bare)
        openers = () if calling.only_first else (syntax.opener,)
        while opened or (yield from cursor.until(openers, say)):
            yield from calls.block()
            opened = yield from cursor.takes(syntax.opener)
            if cursor.over and cursor.text.isspace():
                return

    def _channels(self, start: Start) -> Step[None]:
        """Harmony: a series of messages, whose headers say what each one is."""
        cursor, answer = self.cursor, self._answer
        if start == "reasoning":
            yield from self._reasoning(HARMONY_REASONING)
        elif start == "answer":
            yield from cursor.until(_MESSAGE_ENDS, answer.say)
        while True:
            yield from cursor.space()
            if not cursor.text:
                return
            header, _ = yield from cursor.collect("<|message|>")
            if recipient := _RECIPIENT.search(header):
                yield from self._addressed(recipient[1].removeprefix("functions."))
            elif "<|channel|>analysis" in header:
                answer.end_text(keep_space=True)
                yield from self._reasoning(HARMONY_REASONING)
            else:
                yield from cursor.until(_MESSAGE_ENDS, answer.say)

    def _addressed(self, name: str) -> Step[None]:
        self._answer.begin_call(name)
        assert self._plan.calling is not None
        yield from CallScanner(self._plan.calling, self.cursor, self._answer).json_arguments()
        rest: list[str] = []
        yield from self.cursor.until(_MESSAGE_ENDS, rest.append)
        if "".join(rest).strip():
            raise malformed()
        self._answer.end_call()
