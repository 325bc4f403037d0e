import json
import re

import httpx
import pytest

from tests.support.processes import ROOT, run

QUICKSTART = ROOT / "scripts/quickstart"
# Under another name, so that a quickstart that the developer has running is left alone.
ENV = {"LOCKGATE_CLUSTER": "quickstart-test"}


@pytest.mark.timeout(1200)
@pytest.mark.parametrize("flags", [[], ["--no-cluster"]], ids=["default", "no-cluster"])
def test_it_answers_then_its_printed_commands_work_and_stop_ends_it(flags):
    try:
        answer, instructions = run(QUICKSTART, *flags, env=ENV).split("Lockgate is running")
        assert "Paris" in answer

        commands = "\n".join(line for line in instructions.splitlines() if line.startswith("    "))
        assert json.loads(run("bash", "-c", commands))["choices"][0]["message"]["content"]
        models = re.search(r"OPENAI_BASE_URL=(\S+)", commands)[1] + "/models"
        assert httpx.get(models, headers={"Authorization": "Bearer wrong"}).status_code == 401
    finally:
        run(QUICKSTART, "stop", env=ENV)
    with pytest.raises(httpx.ConnectError):
        httpx.get(models)
