"""The scripted engine scores in the shapes that SGLang does."""

import json

import httpx
import pytest

from tests.support.models import CROSS_ENCODER, SMOL, model_folder
from tests.support.recordings import events_in, recording
from tests.support.scorers import WHOLE_INPUTS, with_head
from tests.support.scripted_engine import ScriptedEngine


def shapes(body):
    """Each result, with its numbers left out."""
    results = events_in(body) if body.startswith(b"data:") else json.loads(body)
    for result in sorted(results, key=lambda result: result.get("index", 0)):
        meta = result["meta_info"]
        embedding = result.get("embedding")
        yield {
            "logits": len(embedding) if isinstance(embedding, list) else type(embedding),
            "tokens": len(result.get("output_ids", ())),
            "labels": [[token for _, token, _ in row] for row in meta.get("output_token_ids_logprobs", ())],
            **{name: meta[name] for name in ("id", "finish_reason", "prompt_tokens")},
        }


@pytest.mark.parametrize(("name", "model"), [("pairs", CROSS_ENCODER), ("head", None), ("labels", SMOL)])
def test_it_gives_the_results_that_sglang_gave(tmp_path, name, model):
    recorded = recording(f"scores/{name}")
    folder = model_folder(model) if model else with_head(tmp_path / "model", "bad", "fair", "good")
    with ScriptedEngine(folder, info=WHOLE_INPUTS) as engine:
        response = httpx.post(engine.url + recorded.request["path"], json=recorded.request["body"], trust_env=False)
    assert response.status_code == recorded.status == 200
    assert list(shapes(response.content)) == list(shapes(recorded.body))
