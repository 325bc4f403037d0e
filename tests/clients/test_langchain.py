"""LangChain's embeddings. Its agents run on a real model, in the sglang tier."""

import pytest

from tests.support.gateway import Gateway, backend
from tests.support.models import EMBEDDER, model_folder
from tests.support.programs import run_program
from tests.support.scripted_engine import ScriptedEngine


def test_langchain_gets_the_vectors_of_its_own_texts():
    texts = ["Blåbær", "Two words"]
    with Gateway() as gateway, ScriptedEngine(model_folder(EMBEDDER), is_embedding=True, context_length=512) as engine:
        gateway.serve(backend(engine, task="embed"))
        expected = gateway.post("/v1/embeddings", input=texts).json()["data"]

        vectors = run_program("langchain_embeddings", gateway, *texts)

    assert vectors == [pytest.approx(each["embedding"], abs=1e-6) for each in expected]
