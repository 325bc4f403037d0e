import msgspec
import pytest
from tokenizers import Tokenizer

from lockgate.token_ids import PACKED_ID_BYTES, ids_as_json, ids_of, packed
from tests.support.templates import byte_model_files

IDS = [[], [0], [2**31 - 1, 7, 0], list(range(100_000))]


@pytest.mark.parametrize("ids", IDS, ids=len)
def test_packed_ids_are_written_as_their_list_would_be(ids):
    assert msgspec.json.encode({"ids": packed(ids)}, enc_hook=ids_as_json) == msgspec.json.encode({"ids": ids})


def test_an_id_takes_what_the_budget_charges_for_it():
    assert memoryview(packed(range(1000))).nbytes == 1000 * PACKED_ID_BYTES


@pytest.mark.parametrize("text", ["", "a", "Blåbær 猫 " * 5000], ids=len)
def test_an_encoding_gives_the_same_ids_packed(text):
    tokenizer = Tokenizer.from_str(byte_model_files("")["tokenizer.json"].decode()).compile()
    encoding = tokenizer.encode(text, add_special_tokens=False)
    assert list(ids_of(encoding)) == encoding.ids
