"""What OpenAI's answers share: errors, usage and the frame of a stream."""

import time

from lockgate.api.dialect import new_id, to_json
from lockgate.errors import GatewayError
from lockgate.events import TokenLogprob, Usage

DONE = b"data: [DONE]\n\n"

_ERROR_TYPES = {401: "authentication_error", 429: "rate_limit_error"}


def error_body(error: GatewayError) -> dict[str, object]:
    kind = _ERROR_TYPES.get(error.status, "invalid_request_error" if error.status < 500 else "server_error")
    return {"error": {"message": error.message, "type": kind, "param": error.param, "code": error.code}}


def usage_body(usage: Usage) -> dict[str, object]:
    return {
        "prompt_tokens": usage.prompt_tokens,
        "completion_tokens": usage.completion_tokens,
        "total_tokens": usage.prompt_tokens + usage.completion_tokens,
        "prompt_tokens_details": {"cached_tokens": usage.cached_tokens},
        "completion_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
    }


def spelling(token: TokenLogprob) -> str:
    return token.piece.decode(errors="backslashreplace")


class DataStream:
    """A stream of bare `data:` events."""

    def heartbeat(self) -> bytes:
        return b": heartbeat\n\n"

    def failure(self, error: GatewayError) -> bytes:
        return b"data: %b\n\n" % to_json(error_body(error))


class ChoiceEncoder(DataStream):
    """The envelope around `choices`."""

    def __init__(self, id_prefix: str, model: str, include_usage: bool) -> None:
        self._envelope = {"id": new_id(id_prefix), "created": int(time.time()), "model": model}
        self._include_usage = include_usage
        self._opening = b""

    def _whole(self, kind: str, choices: list[dict[str, object]], usage: Usage) -> dict[str, object]:
        return {**self._envelope, "object": kind, "choices": choices, "usage": usage_body(usage)}

    def _open(self, kind: str) -> None:
        """Renders, once, what every chunk starts with."""
        envelope = {**self._envelope, "object": kind}
        self._opening = b'data: %b,"choices":[' % to_json(envelope)[:-1]

    def _chunk(self, choice: dict[str, object]) -> bytes:
        return b"%b%b]}\n\n" % (self._opening, to_json(choice))

    def _close(self, usage: Usage) -> bytes:
        if self._include_usage:
            return b'%b],"usage":%b}\n\n%b' % (self._opening, to_json(usage_body(usage)), DONE)
        return DONE
