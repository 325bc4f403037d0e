"""Models that rerank or classify, made of another model's tokenizer, and a prompt for them."""

import json
import math
import shutil
from pathlib import Path

from tests.support.models import SMOL, model_folder

WHOLE_INPUTS = {"disable_radix_cache": True, "chunked_prefill_size": -1}
"""What an engine says of itself when it is safe for an encoder."""

# Like a checkpoint's, it picks its messages by role, and takes an instruction from the system's.
RERANK_TEMPLATE = (
    "{% set said = {'system': 'Find the answer'} %}"
    "{% macro content(role) %}"
    "{{ messages | selectattr('role', 'eq', role) | map(attribute='content') | first | default(said[role]) }}"
    "{% endmacro %}"
    "<|im_start|>system\nSay yes or no. {{ content('system') }}<|im_end|>\n"
    "<|im_start|>user\nQuery: {{ content('query') }}\nDocument: {{ content('document') }}<|im_end|>\n"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def rerank_prompt(query, document, instruction="Find the answer", opens_answer=True):
    """What the template gives, written without it."""
    system = f"<|im_start|>system\nSay yes or no. {instruction}<|im_end|>\n"
    user = f"<|im_start|>user\nQuery: {query}\nDocument: {document}<|im_end|>\n"
    return system + user + "<|im_start|>assistant\n" * opens_answer


def with_head(folder: Path, *labels, source=SMOL, **config) -> Path:
    """Writes the small files of `source` as if it had a head with these labels."""
    folder.mkdir()
    for path in model_folder(source).glob("*.json"):
        shutil.copyfile(path, folder / path.name)
    head = {"architectures": ["LlamaForSequenceClassification"], "id2label": dict(enumerate(labels))}
    (folder / "config.json").write_text(json.dumps(json.loads((folder / "config.json").read_text()) | head | config))
    return folder


def sigmoid(logit):
    return 1 / (1 + math.exp(-logit))


def in_order(response):
    """The scores of a rerank, by their documents' places."""
    results = response.raise_for_status().json()["results"]
    return [each["relevance_score"] for each in sorted(results, key=lambda each: each["index"])]
