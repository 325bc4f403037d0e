"""The simulated models that rerank and classify: real tokenizers, and the fixed numbers that their engines give."""

import json
import math
import shutil
from pathlib import Path
from typing import Literal

from huggingface_hub import hf_hub_download

from benchmarks import model

Kind = Literal["cross-encoder", "classifier", "yes-no"]

RELEVANCE = 1.6422519683837891
"""The logit of every document."""
LOGPROBS = (-0.3177900314331055, -0.3177900314331055 - RELEVANCE)
LABELS = ("bad", "fair", "good")
CLASS_LOGITS = (-3.564627170562744, -2.325206995010376, 1.8400918245315552)
CLASS_PROBABILITIES = [math.exp(logit) / sum(map(math.exp, CLASS_LOGITS)) for logit in CLASS_LOGITS]
YES_NO_TEMPLATE = (
    "<|im_start|>system\nDoes the document answer the query? Say yes or no.<|im_end|>\n<|im_start|>user\n"
    "Query: {{ messages[0].content }}\nDocument: {{ messages[1].content }}<|im_end|>\n<|im_start|>assistant\n"
)

_CROSS_ENCODER = "cross-encoder/ms-marco-MiniLM-L6-v2"
_FILES = ("tokenizer.json", "tokenizer_config.json", "config.json")


def folder_of(kind: Kind) -> Path:
    return model.FOLDER if kind == "yes-no" else model.STATE / kind


def prepare() -> None:
    """Writes the cross-encoder's files, and those of the simulated model with a head."""
    cross_encoder = folder_of("cross-encoder")
    cross_encoder.mkdir(exist_ok=True)
    for name in _FILES:
        shutil.copyfile(hf_hub_download(_CROSS_ENCODER, name), cross_encoder / name)
    classifier = shutil.copytree(model.FOLDER, folder_of("classifier"), dirs_exist_ok=True)
    config = json.loads((classifier / "config.json").read_bytes())
    config |= {"architectures": ["LlamaForSequenceClassification"], "id2label": dict(enumerate(LABELS))}
    (classifier / "config.json").write_text(json.dumps(config))
