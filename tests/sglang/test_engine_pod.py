"""What the operator puts in an engine pod, checked against the installed SGLang."""

import json
import shutil
from types import SimpleNamespace

from tokenizers import Tokenizer

from lockgate_operator.launcher.model_files import EXPORT
from lockgate_operator.launcher.options import flag_parser
from lockgate_operator.manifests.engine import engine_flags
from lockgate_operator.resources.backend import ModelBackend
from lockgate_operator.resources.reserved_flags import RESERVED_FLAG_RULES, RESERVED_FLAGS
from lockgate_operator.resources.yaml_files import documents
from tests.support.models import SMOL, model_folder
from tests.support.processes import ROOT, run
from tests.support.resources import backend

LAUNCHER_FLAGS = list(flag_parser()._option_string_actions)
PARSE = """
import argparse, json, sys
from sglang.srt.server_args import ServerArgs
parser = argparse.ArgumentParser(allow_abbrev=False)
ServerArgs.add_cli_args(parser)
parsed = [vars(parser.parse_args(flags)) for flags in json.load(sys.stdin)]
# Some aliases are actions of their own, which only write to the same place.
spellings = {}
for action in parser._actions:
    spellings.setdefault(action.dest, []).extend(action.option_strings)

# The place that the parser writes to for each beginning of a flag that it accepts.
parser.allow_abbrev = True
meanings = {}
for flag in parser._option_string_actions:
    for word in (flag[:end] for end in range(3, len(flag) + 1)):
        exact = parser._option_string_actions.get(word)
        matches = [exact] if exact else [match[0] for match in parser._get_option_tuples(word)]
        if len(matches) == 1:
            meanings[word] = matches[0].dest
print(json.dumps([parsed, spellings, meanings], default=str))
"""


def test_sglang_s_own_parser_takes_the_flags_of_every_example(engine_python):
    backends = [
        document.parse(ModelBackend)
        for path in (ROOT / "examples").glob("*.yaml")
        for document in documents(path.name, path.read_bytes())
        if document.content["kind"] == "ModelBackend"
    ]
    backends += [backend(gpus=0, lora={}, revision="v1"), backend(gpus=8, nodes=2, pipelineStages=2)]
    commands = [[flag.replace("$(LOCKGATE_RANK)", "1") for flag in engine_flags(each)] for each in backends]
    output = run(engine_python, "-c", PARSE, input=json.dumps(commands), env={"SGLANG_USE_CPU_ENGINE": "1"})
    parsed, spellings, meanings = json.loads(output.splitlines()[-1])

    for model, options in zip(backends, parsed, strict=True):
        assert (options["tp_size"] * options["pp_size"], options["nnodes"]) == (model.spec.ranks, model.spec.nodes)
        assert options["incremental_streaming_output"] and not options["allow_local_media_files"]
        assert options["enable_hierarchical_cache"] == bool(model.spec.host_cache)
    # The example's 256Gi are 274.9 GB, for two GPUs.
    assert [options["hicache_size"] for options in parsed if options["enable_hierarchical_cache"]] == [137]

    assert set(RESERVED_FLAGS) <= set(meanings)
    reserved = {meanings[flag] for flag in RESERVED_FLAGS}
    for word, place in meanings.items():
        refused = not all(rule.holds(SimpleNamespace(args=[f"{word}=1"])) for rule in RESERVED_FLAG_RULES)
        # The operator passes --no-allow-local-media-files itself.
        assert refused == (place in reserved and not word.startswith("--no-")), (word, spellings[place])

        # The launcher must take each word for what SGLang takes it.
        ours = [flag for flag in LAUNCHER_FLAGS if flag.startswith(word)]
        assert [meanings[flag] for flag in ours] in ([], [place]), word


def test_a_missing_tokenizer_json_is_exported(engine_python, tmp_path):
    original = model_folder(SMOL)
    for name in ("config.json", "tokenizer_config.json"):
        shutil.copy(original / name, tmp_path)
    model = json.loads((original / "tokenizer.json").read_text())["model"]
    merges = [merge if isinstance(merge, str) else " ".join(merge) for merge in model["merges"]]
    (tmp_path / "vocab.json").write_text(json.dumps(model["vocab"]))
    (tmp_path / "merges.txt").write_text("\n".join(["#version: 0.2", *merges, ""]))

    run(engine_python, "-c", EXPORT, tmp_path, tmp_path / "exported.json", "False")
    exported, expected = (
        Tokenizer.from_file(str(path)) for path in (tmp_path / "exported.json", original / "tokenizer.json")
    )
    text = "<|im_start|>Hello, wörld"
    assert list(exported.compile().encode(text).ids) == list(expected.compile().encode(text).ids)
