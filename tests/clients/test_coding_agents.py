"""Claude Code and Codex. They, the gateway and the engine share a network namespace that has no route out."""

import sys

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


def test_coding_agents_work_with_nothing_but_the_gateway():
    npm_tool("coding-agents")
    model_folder(GRANITE)
    run(*OFFLINE, sys.executable, "-m", "pytest", "-q", "tests/clients/offline_agents.py", cwd=ROOT)
