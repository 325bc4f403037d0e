"""Models that ship no tokenizer.json, or no template."""

import base64
import json
import random
import subprocess
import sys

import pytest
import tiktoken
from mistral_common.tokens.tokenizers.tekken import Tekkenizer

from lockgate.errors import UnusableModel
from lockgate.generation import Message, Tool, Tools
from lockgate.prompt.encode import encode
from lockgate.prompt.families import kimi
from lockgate.prompt.model import Model
from tests.support.own_formats import RANKS, any_model, deepseek_files, kimi_files, published_tekken, tekken_files
from tests.support.reading import ASK, chat, prompt_text, read
from tests.support.templates import byte_model_files, template_source

TOOLS = Tools([Tool("now", "The time.", {"type": "object", "properties": {"zone": {"type": "string"}}})])
KIMI = kimi_files(template_source("kimi"))


def texts(tokens):
    """Tokens that are glued together and repeated, where the order of merges matters most."""
    chance = random.Random(0)
    yield "It's 12345 o'CLOCK in 北京abc,  Zürich\r\n\r\n\t🦊  "
    for _ in range(2000):
        pieces = [token * chance.choice([1, 1, 2, 7]) for token in chance.sample(tokens, chance.randint(1, 8))]
        yield b"".join(pieces).decode(errors="ignore")


def test_mistrals_published_file_gives_the_ids_of_their_own_library(tmp_path):
    (tmp_path / "tekken.json").write_bytes(published_tekken())
    theirs = Tekkenizer.from_file(tmp_path / "tekken.json")
    ours = Model({"tekken.json": published_tekken()})
    assert (ours.vocab_size, ours.end_ids) == (theirs.n_words, {theirs.eos_id})
    for text in texts([theirs.id_to_byte_piece(id) for id in range(1000, theirs.n_words)]):
        ids = ours.encode(ours.guard.text(text))
        assert list(ids) == theirs.encode(text, bos=True, eos=False)
        assert b"".join(map(ours.text_piece, ids)).decode() == text


def test_kimis_ranks_give_the_ids_of_tiktoken():
    lines = map(bytes.split, KIMI["tiktoken.model"].splitlines())
    ranks = {base64.b64decode(token): int(rank) for token, rank in lines}
    theirs = tiktoken.Encoding("kimi", pat_str=kimi.WORD_PATTERN, mergeable_ranks=ranks, special_tokens={})
    ours = Model(KIMI)
    for text in texts(list(ranks)):
        assert list(ours.encode(text)) == theirs.encode_ordinary(text)
    assert list(ours.encode(f"[BOS]<|reserved_token_{RANKS + 255}|>")) == [RANKS, RANKS + 255]
    assert ours.end_ids == {RANKS + 1}
    assert RANKS + 1 not in encode(chat(Message("user", "[EOS]")), ours).prompts[0]
    assert '{"description": "The time.", "name": "now"' in prompt_text(ours, chat(tools=TOOLS))


def test_a_template_that_is_shipped_or_set_wins_and_a_missing_one_is_made():
    source = "{{ bos_token }}{{ messages[0].content }}"
    tekken = tekken_files("v7")
    for model in (
        Model(tekken | {"chat_template.jinja": source.encode()}),
        Model(deepseek_files("DeepseekV4ForCausalLM"), chat_template=source),
    ):
        assert prompt_text(model, chat()).endswith(f">{ASK.content}")
    with_tokenizer = Model(tekken | {"tokenizer.json": byte_model_files("[INST][/INST]")["tokenizer.json"]})
    assert prompt_text(with_tokenizer, chat()) == f"<s>[INST]{ASK.content}[/INST]"


@pytest.mark.parametrize(
    ("files", "reason"),
    [
        ({"tekken.json": b"<html>"}, "tekken.json cannot be converted"),
        (KIMI | {"tiktoken.model": b"version https://git-lfs"}, "tiktoken.model cannot be converted"),
        ({"tiktoken.model": KIMI["tiktoken.model"]}, "no tokenizer.json"),
    ],
)
def test_a_file_that_cannot_be_converted_says_so(files, reason):
    with pytest.raises(UnusableModel, match=reason):
        Model(files)


@pytest.mark.parametrize("name", ["DeepSeek V3.2", "DeepSeek V4", "DeepSeek V4.1", "tekken v3", "tekken v13"])
def test_its_calls_are_read_and_a_users_markers_stay_text(name):
    model = any_model(name)
    written = model.chat.traits.calls.write([("now", {"zone": "UTC"})])
    assert read(model, chat(tools=TOOLS), written)[0].calls == [("now", {"zone": "UTC"})]

    def controls(content):
        ids = encode(chat(Message("user", content), tools=TOOLS), model).prompts[0]
        return [id for id in ids if id in model.controls.values()]

    assert controls(" ".join(model.controls)) == controls("Hi")


@pytest.mark.parametrize("name", ["DeepSeek V3.2", "DeepSeek V4", "DeepSeek V4.1"])
def test_deepseek_reasons_when_asked_and_can_continue_a_message(name):
    model = any_model(name)
    assert prompt_text(model, chat()).endswith("<｜Assistant｜></think>")
    for asked in chat(effort="medium"), chat(arguments={"thinking": True}), chat(arguments={"enable_thinking": True}):
        turn, _ = read(model, asked, "Hm.</think>Wet.")
        assert (turn.reasoning, turn.text) == ("Hm.", "Wet.")
    assert prompt_text(model, chat(ASK, Message("assistant", "It is"), continue_final=True)).endswith("</think>It is")
    assert prompt_text(model, chat(Message("user", "And"), continue_final=True)).endswith("<｜User｜>And")


def test_the_gateway_imports_no_makers_library_for_a_model_that_does_not_need_it():
    program = "import json, sys, lockgate.cli, lockgate.pipeline; print(json.dumps(list(sys.modules)))"
    imported = json.loads(subprocess.run([sys.executable, "-c", program], capture_output=True, check=True).stdout)
    assert not {"mistral_common", "deepseek_recipe", "tiktoken"} & set(imported)
