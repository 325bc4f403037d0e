"""A stand-in for SGLang 1.0.1 whose answers and failures a test chooses. It shares no code with the product."""

from tests.support.scripted_engine.background import ScriptedEngine
from tests.support.scripted_engine.model import Model, chance_after, embedding_of, load_model, logits_of, logprob_of
from tests.support.scripted_engine.script import Abort, Cut, End, Gate, HttpError, Raw, Rewrite, Stall

__all__ = [
    "Abort",
    "Cut",
    "End",
    "Gate",
    "HttpError",
    "Model",
    "Raw",
    "Rewrite",
    "ScriptedEngine",
    "Stall",
    "chance_after",
    "embedding_of",
    "load_model",
    "logits_of",
    "logprob_of",
]
