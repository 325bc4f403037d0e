"""The gateway in front of two real replicas."""

import json
import secrets

import pytest

from tests.support.gateway import Gateway, backend
from tests.support.models import SMOL, model_folder
from tests.support.processes import run
from tests.support.tools import python_tool

CHATS, TURNS = 3, 3


@pytest.fixture(scope="module")
def gateway():
    with Gateway() as gateway:
        yield gateway


@pytest.fixture
def two_replicas(smol_url, spare_smol):
    return backend(smol_url, spare_smol.url, tokenizer=str(model_folder(SMOL)))


def cached_tokens_of_later_turns(gateway):
    """Chats take turns, and no two runs share a prefix."""
    chats = [[{"role": "system", "content": secrets.token_hex(4)}] for _ in range(CHATS)]
    cached = []
    for _ in range(TURNS):
        for messages in chats:
            messages.append({"role": "user", "content": "Tell me more about the locks on this canal. " * 13})
            answer = gateway.openai.chat.completions.create(model="m", messages=messages, max_tokens=2, temperature=0)
            messages.append({"role": "assistant", "content": answer.choices[0].message.content})
            cached.append(answer.usage.prompt_tokens_details.cached_tokens)
    return cached[CHATS:]


def test_conversations_find_more_of_their_history_cached_than_with_round_robin(gateway, two_replicas):
    gateway.serve(two_replicas)
    by_default = cached_tokens_of_later_turns(gateway)
    gateway.serve(two_replicas, policy="round-robin")
    in_turns = cached_tokens_of_later_turns(gateway)
    print(f"cached tokens: {by_default} by default, {in_turns} with round-robin")
    assert min(by_default) > 128
    assert sum(by_default) > 1.5 * sum(in_turns)


def test_sglangs_own_load_generator_meets_no_error(gateway, two_replicas, engine_python, tmp_path):
    gateway.serve(two_replicas)
    (packages,) = python_tool("load-tool").parent.glob("lib/*/site-packages")
    run(
        *(engine_python, "-m", "sglang.benchmark.server_traffic", "--backend", "sglang-oai-chat"),
        *("--base-url", gateway.url, "--model", model_folder(SMOL), "--served-model-name", "m"),
        *("--dataset-name", "random-ids", "--random-input-len", 32, "--random-output-len", 8),
        *("--random-range-ratio", 1, "--num-prompts", 12, "--max-concurrency", 6),
        *("--output-details", "--output-file", tmp_path / "result.json"),
        env={"PYTHONPATH": str(packages), "HF_HUB_OFFLINE": "1"},
    )
    result = json.loads((tmp_path / "result.json").read_text())
    assert (result["completed"], result["total_output_tokens"]) == (12, 12 * 8)
    assert not any(result["errors"])
