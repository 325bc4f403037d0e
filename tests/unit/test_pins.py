import tomllib

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.support.processes import ROOT

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())


def pins(name):
    lines = (ROOT / "requirements" / name).read_text().splitlines()
    return dict(line.split("==") for line in lines if not line.startswith("#"))


def test_the_image_and_the_tests_use_the_lower_bound_of_every_dependency():
    bounds = {
        canonicalize_name(requirement.name): next(one.version for one in requirement.specifier if one.operator == ">=")
        for requirement in map(Requirement, PROJECT["project"]["dependencies"])
    }
    assert bounds.items() <= pins("runtime.txt").items() <= pins("dev.txt").items(), "run scripts/pin"


def test_every_development_tool_is_pinned():
    tools = {canonicalize_name(Requirement(tool).name) for tool in PROJECT["dependency-groups"]["dev"]}
    assert tools <= pins("dev.txt").keys(), "run scripts/pin"
