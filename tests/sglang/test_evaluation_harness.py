"""lm-evaluation-harness, scoring a small likelihood task through /v1/completions."""

import json

import httpx
import pytest

from tests.support.gateway import Gateway, backend
from tests.support.models import SMOL, model_folder
from tests.support.processes import run
from tests.support.tools import python_tool

QUESTIONS = [
    {"text": "The capital of France is", "choices": ["Paris", "a wet blåbær"], "label": 0},
    {"text": "One, two, three,", "choices": ["purple elephants", "four"], "label": 1},
    {"text": "Water freezes into", "choices": ["ice", "猫"], "label": 0},
]


def write_task(folder):
    (folder / "questions.jsonl").write_text("".join(json.dumps(question) + "\n" for question in QUESTIONS))
    task = {
        "task": "small",
        "dataset_path": "json",
        "dataset_kwargs": {"data_files": {"test": str(folder / "questions.jsonl")}},
        "test_split": "test",
        "output_type": "multiple_choice",
        "doc_to_text": "text",
        "doc_to_choice": "choices",
        "doc_to_target": "label",
        "metric_list": [{"metric": "acc"}],
    }
    (folder / "small.yaml").write_text(json.dumps(task))
    return folder / "small.yaml"


def engines_own_score(url, context, continuation):
    """The log likelihood from the engine's /generate, which does its own tokenizing."""

    def logprobs(text):
        body = {"text": text, "sampling_params": {"max_new_tokens": 0}, "return_logprob": True, "logprob_start_len": 0}
        meta = httpx.post(f"{url}/generate", json=body, timeout=300).raise_for_status().json()["meta_info"]
        return [logprob for logprob, *_ in meta["input_token_logprobs"]]

    return sum(logprobs(context + continuation)[len(logprobs(context)) :])


def test_its_log_likelihoods_are_the_engines_own(smol_url, tmp_path):
    task, env = write_task(tmp_path), {"HF_HUB_OFFLINE": "1", "HF_DATASETS_OFFLINE": "1", "HF_HOME": str(tmp_path)}
    tokenizer = f"tokenizer={model_folder(SMOL)},tokenizer_backend=huggingface"
    with Gateway() as gateway:
        gateway.serve(backend(smol_url))
        model = f"model=m,base_url={gateway.url}/v1/completions,{tokenizer}"
        command = ("--model", "local-completions", "--model_args", model, "--tasks", task, "--batch_size", 2)
        run(python_tool("lm-eval") / "lm_eval", *command, "--log_samples", "--output_path", tmp_path, env=env)

    samples = [json.loads(line) for line in next(tmp_path.rglob("samples_*.jsonl")).read_text().splitlines()]
    scores = [float(score) for sample in samples for score, _ in sample["filtered_resps"]]
    own = [engines_own_score(smol_url, each["text"], f" {choice}") for each in QUESTIONS for choice in each["choices"]]
    assert scores == pytest.approx(own, abs=1e-3)
    assert [sample["acc"] for sample in samples] == [1, 1, 1]
