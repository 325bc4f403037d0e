"""Claude Code and Codex. They, the gateway and the engine share a network namespace that has no route out."""

import sys

import pytest

from tests.support.models import GRANITE, model_folder
from tests.support.processes import ROOT, run
from tests.support.tools import npm_tool

OFFLINE = (
    "unshare",
    "--map-root-user",
    "--net",
    "sh",
    "-c",
    'PATH=$PATH:/usr/sbin ip link set lo up && exec "$@"',
    "sh",
)


@pytest.mark.parametrize("agent", ["claude", "codex"])
def test_a_coding_agent_works_with_nothing_but_the_gateway(agent):
    npm_tool("coding-agents")
    model_folder(GRANITE)
    run(*OFFLINE, sys.executable, "-m", "pytest", "-q", "tests/clients/offline_agents.py", "-k", agent, cwd=ROOT)
