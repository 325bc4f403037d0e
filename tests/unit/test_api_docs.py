"""The parameter table is complete."""

import pytest
from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming as ChatParams
from openai.types.completion_create_params import CompletionCreateParamsStreaming as CompletionParams
from openai.types.embedding_create_params import EmbeddingCreateParams

from lockgate.api.openai.chat import ChatRequest
from lockgate.api.openai.completions import CompletionRequest
from lockgate.api.openai.embeddings import EmbeddingRequest
from tests.support.processes import ROOT


@pytest.mark.parametrize(
    ("ours", "sdks"),
    [(ChatRequest, ChatParams), (CompletionRequest, CompletionParams), (EmbeddingRequest, EmbeddingCreateParams)],
)
def test_every_parameter_of_ours_and_of_the_sdk_has_a_row(ours, sdks):
    rows = [line.split("|")[1] for line in (ROOT / "docs/api.md").read_text().splitlines() if line.startswith("| `")]
    names = {*ours.model_fields, *ours.refused, *sdks.__annotations__}
    assert {name for name in names if not any(f"`{name}`" in row for row in rows)} == set()
