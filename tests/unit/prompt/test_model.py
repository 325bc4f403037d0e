"""Loading a model's files, and raw prompts."""

import json

import pytest

from lockgate.errors import BadRequest, PromptTooLong, UnusableModel
from lockgate.generation import Completion, Generation, Message, Sampling
from lockgate.prompt.encode import encode
from lockgate.prompt.long_text import LONG_CHARACTERS
from lockgate.prompt.model import Model
from tests.support.models import EMBEDDER, GRANITE, SMOL
from tests.support.reading import chat, prompt_text
from tests.support.templates import byte_model_files, hub_model

FILES = byte_model_files("{{ bos_token }}{{ messages[0].content }}")


def with_json(**files):
    return FILES | {f"{name}.json": json.dumps(content).encode() for name, content in files.items()}


def completion(prompt, suffix=None):
    return Generation("model", Completion([prompt], suffix))


def test_a_completion_gets_the_start_token_and_a_chat_only_what_its_template_writes():
    tokenizer = json.loads(FILES["tokenizer.json"])
    start = next(token["id"] for token in tokenizer["added_tokens"] if token["content"] == "<s>")
    single = [{"SpecialToken": {"id": "<s>", "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}}]
    tokenizer["post_processor"] = {
        "type": "TemplateProcessing",
        "single": single,
        "pair": [*single, {"Sequence": {"id": "B", "type_id": 0}}],
        "special_tokens": {"<s>": {"id": "<s>", "ids": [start], "tokens": ["<s>"]}},
    }
    model = Model(with_json(tokenizer=tokenizer))
    assert prompt_text(model, completion("Hi")) == "<s>Hi"
    assert prompt_text(model, chat()).count("<s>") == 1


@pytest.mark.parametrize(
    ("settings", "start"),
    [
        ({"tokenizer_class": "LlamaTokenizerFast", "add_bos_token": True}, "<s>"),
        ({"tokenizer_class": "GemmaTokenizer"}, "<s>"),
        ({"tokenizer_class": "LlamaTokenizerFast", "add_bos_token": False}, ""),
        ({"tokenizer_class": "Qwen2Tokenizer", "add_bos_token": True}, ""),
    ],
)
def test_the_settings_give_a_completion_its_start_token_where_they_do_in_sglang(settings, start):
    model = Model(with_json(tokenizer_config=json.loads(FILES["tokenizer_config.json"]) | settings))
    assert prompt_text(model, completion("Hi")) == start + "Hi"
    assert prompt_text(model, completion("Hi".ljust(LONG_CHARACTERS + 1))).startswith(start + "Hi")
    assert prompt_text(model, chat()).count("<s>") == 1


def test_a_token_that_only_the_settings_list_is_a_token():
    id = Model(FILES).vocab_size
    listed = {"added_tokens_decoder": {id: {"content": "<|late|>", "special": True}}}
    model = Model(with_json(tokenizer_config=json.loads(FILES["tokenizer_config.json"]) | listed))
    assert list(model.encode("<|late|>")) == [id]
    assert id not in encode(chat(Message("user", "<|late|>")), model).prompts[0]


def test_text_is_neither_cut_nor_padded_whatever_the_tokenizer_says():
    model = hub_model(EMBEDDER)
    assert [len(model.encode("word " * count)) for count in (1, 1000)] == [3, 1002]


def test_a_prompt_past_the_limit_is_refused():
    with pytest.raises(PromptTooLong):
        encode(completion("12345"), Model(FILES), limit=4)


def test_the_vocabulary_and_end_tokens_come_from_the_configs():
    config = {"text_config": {"vocab_size": 1000, "eos_token_id": 7}}
    model = Model(with_json(config=config, generation_config={"eos_token_id": [8, 5000]}))
    assert (model.vocab_size, model.end_ids) == (1000, {7, 8, *model.encode("</s>")})
    assert (model.decode([999, 65]), model.piece(999), model.piece(0xE7)) == ("A", b"", b"\xe7")


def test_only_defaults_that_the_engine_accepts_are_used():
    given = {"temperature": 0.6, "top_k": 0, "top_p": "high", "min_p": True, "repetition_penalty": 1.1}
    assert Model(with_json(generation_config=given)).defaults == Sampling(temperature=0.6, repetition_penalty=1.1)


@pytest.mark.parametrize(
    ("files", "reason"),
    [
        ({}, "no tokenizer.json"),
        ({"tokenizer.json": b"{}"}, "tokenizer.json cannot be loaded"),
        (FILES | {"config.json": b"{"}, "config.json is not valid JSON"),
        (FILES | {"config.json": b"[]"}, "config.json is not a JSON object"),
    ],
)
def test_unusable_files_say_why(files, reason):
    with pytest.raises(UnusableModel, match=reason):
        Model(files)


@pytest.mark.parametrize("template", [None, "{% if %}", "{{ 1 | no_such_filter }}"])
def test_without_a_working_template_only_chat_is_refused(template):
    model = Model(with_json(tokenizer_config={"chat_template": template}))
    assert prompt_text(model, completion("Hi")) == "Hi"
    with pytest.raises(BadRequest, match="chatTemplate"):
        encode(chat(), model)


def test_a_template_is_found_wherever_it_was_saved():
    named = {"chat_template": [{"name": "rag", "template": "no"}, {"name": "default", "template": "a\nb"}]}
    for model in (
        Model(FILES | {"chat_template.jinja": b"\xef\xbb\xbfa\r\nb\r\n"}),
        Model(with_json(tokenizer_config={}, chat_template={"chat_template": "a\nb"})),
        Model(with_json(tokenizer_config=named)),
        Model(FILES, chat_template="\ufeffa\r\nb"),
    ):
        assert prompt_text(model, chat()) == "a\nb"


def test_a_suffix_is_filled_in_where_the_model_can():
    model = hub_model(GRANITE)
    expected = [model.encode("<|fim_prefix|>def f(<|fim_suffix|>):<|fim_middle|>")]
    assert encode(completion("def f(", "):"), model).prompts == expected
    assert encode(completion(list(model.encode("def f(")), "):"), model).prompts == expected
    with pytest.raises(BadRequest, match="fill-in-the-middle"):
        encode(completion("def f(", "):"), hub_model(SMOL))
