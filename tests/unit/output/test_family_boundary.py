"""All that is particular to a line of models stays in output/families/ and prompt/families/."""

import re
from pathlib import Path
from typing import get_args

import lockgate
from lockgate.output.families import FAMILIES
from lockgate.table import ToolFormat

SOURCE = Path(lockgate.__file__).parent
PACKAGE = SOURCE / "output/families"
OTHER_FILES = [path for path in SOURCE.rglob("*.py") if path.parent.name != "families"]
MODULES = {path.stem for path in PACKAGE.glob("*.py")} - {"__init__", "common"}


def files_that_match(pattern):
    return [str(path.relative_to(SOURCE)) for path in OTHER_FILES if re.search(pattern, path.read_text())]


def test_only_the_list_of_tool_formats_names_a_family():
    # A seed is also an option of sampling.
    names = "|".join({*get_args(ToolFormat), *MODULES, "seed.oss"} - {"seed", "cohere"})
    assert files_that_match(rf"(?i)(?<![a-z])({names})(?![a-z])") == ["table.py"]
    # Cohere has a protocol for reranking as well as a line of models.
    assert [file for file in files_that_match("(?i)cohere(?![a-z])") if not file.startswith("api/scores/")] == [
        "table.py"
    ]


def test_nothing_picks_a_family_out_of_the_list():
    assert files_that_match(r"FAMILIES\[") == []


def test_each_tool_format_is_a_family():
    assert {family.name for family in FAMILIES} == set(get_args(ToolFormat))
