"""The head of a model that gives a number for each label instead of writing, as its `config.json` describes it."""

from msgspec import Struct

from lockgate.prompt.files import ModelFiles
from lockgate.scoring import Scale

# SGLang runs these as cross-encoders, and applies the activation that sentence-transformers saved with them.
_ACTIVATED_ARCHITECTURES = ("BertForSequenceClassification", "XLMRobertaForSequenceClassification")
# transformers saves no `id2label` for a model that has this many labels and has not named them.
_USUAL_LABEL_COUNT = 2


class Head(Struct, frozen=True):
    """What the numbers of a model with a head mean."""

    labels: tuple[str, ...]
    scale: Scale
    reads_segments: bool
    """Whether the model is told, for each token, which text of a pair it belongs to."""


def head_of(saved: ModelFiles) -> Head | None:
    if not saved.architecture().endswith("ForSequenceClassification"):
        return None
    labels = _labels(saved)
    segments = saved.config_value("type_vocab_size")
    return Head(labels, _scale(saved, len(labels)), reads_segments=isinstance(segments, int) and segments > 1)


def _labels(saved: ModelFiles) -> tuple[str, ...]:
    names = saved.config_value("id2label")
    if not isinstance(names, dict):
        names = {}
    count = len(names) or saved.config_value("num_labels") or _USUAL_LABEL_COUNT
    return tuple(str(names.get(str(place), f"LABEL_{place}")) for place in range(count))


def _scale(saved: ModelFiles, label_count: int) -> Scale:
    activation = str(saved.config_value("sbert_ce_default_activation_function"))
    if saved.architecture() in _ACTIVATED_ARCHITECTURES and activation.endswith(".Sigmoid"):
        return "probabilities"
    if label_count == 1 or saved.config_value("problem_type") == "multi_label_classification":
        return "independent logits"
    return "logits"
