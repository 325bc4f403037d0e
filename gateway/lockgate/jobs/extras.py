"""What a candidate gives besides its output, if a request asks: its prompt, its stop and the engine's report."""

from collections.abc import Sequence

from lockgate.engine.reports import read_report
from lockgate.engine.transport import Meta
from lockgate.errors import BadRequest
from lockgate.events import EngineReport
from lockgate.generation import Completion, Generation
from lockgate.output.rules import ReadingRules
from lockgate.prompt.model import Model


def wants_echo(generation: Generation) -> bool:
    is_echoed = isinstance(generation.input, Completion) and generation.input.echo
    return is_echoed or generation.return_prompt_ids or generation.score_prompt_from is not None


def echoed_text(generation: Generation, model: Model, *, prompt_index: int, ids: Sequence[int]) -> str:
    if not isinstance(generation.input, Completion) or not generation.input.echo:
        return ""
    given = generation.input.prompts[prompt_index]
    if generation.keep_last_tokens:
        return model.decode(ids)
    return given if isinstance(given, str) else model.decode(given)


def end_token_text(ids: list[int], generation: Generation, rules: ReadingRules, model: Model) -> str:
    """The text of the token that ended an output, which the reader leaves out."""
    if not ids or ids[-1] not in rules.end_ids or rules.reads_end_token:
        return ""
    piece = model.piece if generation.keep_special_tokens else model.text_piece
    return piece(ids[-1]).decode(errors="replace")


def checked_report(meta: Meta, generation: Generation, *, first_token: int, tokens: int) -> EngineReport:
    """A trainer that asked for routed experts must not be given an answer without them."""
    report = read_report(meta, first_token=first_token, tokens=tokens)
    if generation.routed_experts_from is not None and report.routed_experts is None:
        message = (
            "The engine gave no routed experts. It needs a mixture-of-experts model and "
            "`--enable-return-routed-experts`, and gives none for an answer that a limit on tool calls ended."
        )
        raise BadRequest("unsupported_parameter", message, param="return_routed_experts")
    return report
