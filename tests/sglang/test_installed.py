"""Lockgate as a user installs it: outside the checkout, with the newest dependencies that it allows."""

import sys

import openai
import pytest
import yaml

from tests.support.processes import ROOT, Process, free_port, run
from tests.support.tools import uv

BACKEND = {
    "apiVersion": "lockgate.dev/v1alpha1",
    "kind": "ModelBackend",
    "metadata": {"name": "qwen"},
    "spec": {"model": "Qwen/Qwen3-8B", "gpus": 1},
}


@pytest.fixture(scope="module", params=["wheel", "git"])
def installed(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    if request.param == "wheel":
        uv("build", "--out-dir", folder, ROOT)
        [source] = folder.glob("*.whl")
    else:
        source = f"git+{ROOT.as_uri()}"
    uv("venv", "--no-project", "--python", sys.executable, folder / "venv")
    uv("pip", "install", "--python", folder / "venv", source, cwd=folder)
    return folder / "venv/bin"


def test_the_installed_gateway_answers_from_sglang(installed, smol_url, tmp_path):
    url = f"http://127.0.0.1:{(port := free_port())}"
    flags = ["--model", "smol", "--backend", smol_url, "--port", port, "--admin-port", free_port()]
    with Process(installed / "lockgate", "serve", *flags, cwd=tmp_path) as gateway:
        gateway.wait_for_http(f"{url}/readyz")
        with openai.OpenAI(base_url=f"{url}/v1", api_key="unused") as client:
            question = [{"role": "user", "content": "What is the capital of France?"}]
            answer = client.chat.completions.create(model="smol", messages=question, temperature=0, max_tokens=12)
    assert "Paris" in answer.choices[0].message.content


def test_the_installed_operator_renders_a_backend(installed, tmp_path):
    (tmp_path / "qwen.yaml").write_text(yaml.safe_dump(BACKEND))
    rendered = run(installed / "lockgate-operator", "render", "-f", "qwen.yaml", cwd=tmp_path)
    assert "--model-path=Qwen/Qwen3-8B" in rendered
