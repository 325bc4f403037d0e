"""No parameter of an SDK is dropped without the manual saying so."""

import pytest
from anthropic.types import message_count_tokens_params, message_create_params
from anthropic.types.beta import message_create_params as beta_create_params
from openai.types.responses import input_token_count_params, response_create_params

from lockgate.api.anthropic.messages import MessagesRequest
from lockgate.api.responses.requests import ResponsesRequest
from tests.support.processes import ROOT

MESSAGES = [
    message_create_params.MessageCreateParamsStreaming,
    beta_create_params.MessageCreateParamsStreaming,
    message_count_tokens_params.MessageCountTokensParams,
]
RESPONSES = [response_create_params.ResponseCreateParamsStreaming, input_token_count_params.InputTokenCountParams]


@pytest.mark.parametrize(
    ("heading", "request_type", "sdk_types"),
    [("Messages", MessagesRequest, MESSAGES), ("Responses", ResponsesRequest, RESPONSES)],
)
def test_the_manual_says_what_becomes_of_every_parameter(heading, request_type, sdk_types):
    section = (ROOT / "docs/messages-and-responses.md").read_text().partition(f"\n## {heading}\n")[2]
    table = section[section.index("| Parameter") :].partition("\n\n")[0]
    rows = [line.split(" | ") for line in table.splitlines()[2:]]
    told = {name.strip("|` "): fate.split()[0].strip(":,.") for names, fate in rows for name in names.split(",")}

    for name in {name for sdk_type in sdk_types for name in sdk_type.__annotations__}:
        honoured = name in request_type.model_fields
        fate = "honoured" if honoured else "Refused" if name in request_type.refused else "Accepted"
        assert (told[name] if told[name] in ("Refused", "Accepted") else "honoured") == fate, name
