"""A text that is tokenized in slices gets the ids that it would get whole."""

import random

import pytest
from tokenizers import Tokenizer, decoders, models, normalizers, processors

from lockgate.errors import PromptTooLong
from lockgate.output.vocabulary import Vocabulary
from lockgate.prompt import long_text
from lockgate.prompt.long_text import SpelledText, encode_long
from tests.support.models import EMBEDDER, GRANITE, SMOL, model_folder

FRAGMENTS = ["the", " cat", " ", "  ", "\n", "\n\n", "12345", "漢字", "é", "😀", "<|end_of_text|>", "if(a){b}", "--"]


def like_sentencepiece():
    """It has no rule for splitting words, and puts a space before every text."""
    pieces = ["<s>", "<unk>", "▁", *"thecaif(){}b12345-\n漢字é😀", "▁c", "at", "▁cat", "▁▁"]
    merges = [("▁", "c"), ("a", "t"), ("▁c", "at"), ("▁", "▁")]
    tokenizer = Tokenizer(models.BPE({piece: id for id, piece in enumerate(pieces)}, merges, unk_token="<unk>"))
    tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    tokenizer.post_processor = processors.TemplateProcessing(single=[{"ids": [0]}, {"seq": "A"}])
    tokenizer.decoder = decoders.Sequence([decoders.Replace("▁", " "), decoders.Fuse(), decoders.Strip(" ", 1, 0)])
    return tokenizer.compile()


def published(name):
    tokenizer = Tokenizer.from_file(str(model_folder(name) / "tokenizer.json"))
    tokenizer.padding = tokenizer.truncation = None
    return tokenizer.compile()


@pytest.fixture(scope="module", params=[GRANITE, SMOL, EMBEDDER, "sentencepiece"])
def tokenizer(request):
    return like_sentencepiece() if request.param == "sentencepiece" else published(request.param)


@pytest.mark.parametrize("fragments", [FRAGMENTS, ["漢字", "é", "12345", "--"]], ids=["with spaces", "without"])
def test_slices_give_the_ids_of_the_whole(monkeypatch, tokenizer, fragments):
    monkeypatch.setattr(long_text, "_SLICE", 2048)
    text = "".join(random.Random(1).choices(fragments, k=30_000))
    for add_start in (True, False):
        whole = tokenizer.encode(text, add_special_tokens=add_start).ids
        assert list(encode_long(tokenizer, text, add_start=add_start, limit=len(whole), param="prompt")) == whole
    with pytest.raises(PromptTooLong):
        encode_long(tokenizer, text, add_start=False, limit=len(whole) - 1, param="prompt")


@pytest.mark.parametrize("byte_level", [True, False])
def test_many_ids_spell_what_the_tokenizer_decodes(byte_level):
    tokenizer = published(GRANITE) if byte_level else like_sentencepiece()
    ids = tokenizer.encode("".join(random.Random(2).choices(FRAGMENTS, k=10_000)), add_special_tokens=False).ids
    spelled = SpelledText(ids, Vocabulary(tokenizer, byte_level=byte_level))
    assert "".join(spelled) == "".join(spelled) == tokenizer.decode(ids, skip_special_tokens=False)
