"""The README's commands and manifests, as it shows them. tests/quickstart runs its first command."""

import re

import yaml

from tests.support.models import SMOL
from tests.support.processes import ROOT, Process, run

BLOCKS = re.findall(r"```\w+\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
EXAMPLE = (ROOT / "examples/minimal.yaml").read_text()


def block_with(text):
    (block,) = (block for block in BLOCKS if text in block)
    return block


def test_the_helm_command_installs_the_image_that_the_line_above_it_pushes():
    push, install = block_with("helm install").splitlines()
    rendered = run("bash", "-c", install.replace("helm install", "helm template"), env={"REGISTRY": "ours"}, cwd=ROOT)
    assert re.search(r'docker push "(.+?)"', push)[1].replace("$REGISTRY", "ours") in rendered


def test_the_two_resources_and_the_commands_after_them_give_an_answer(site, one_gpu, tmp_path):
    assert list(yaml.safe_load_all(block_with("kind: Gateway"))) == list(yaml.safe_load_all(EXAMPLE))
    # The cluster has no internet, and only this model.
    (tmp_path / "examples").mkdir()
    (tmp_path / "examples/minimal.yaml").write_text(EXAMPLE.replace("Qwen/Qwen3-8B", SMOL))
    in_namespace = f'kubectl() {{ command kubectl --namespace {site.namespace} "$@"; }}\n'

    with Process("bash", "-ec", in_namespace + block_with("kubectl wait"), cwd=tmp_path) as shell:
        assert shell.wait(240) == 0, shell.output
        assert '"object":"chat.completion"' in shell.output, shell.output
