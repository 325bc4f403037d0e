"""Every POST route. A new dialect is added here."""

from lockgate.api.anthropic.messages import COUNT_TOKENS, MESSAGES
from lockgate.api.openai.chat import CHAT
from lockgate.api.openai.completions import COMPLETIONS
from lockgate.api.openai.embeddings import EMBEDDINGS
from lockgate.api.responses.requests import INPUT_TOKENS, RESPONSES
from lockgate.api.scores.classify import CLASSIFY
from lockgate.api.scores.rerank import RERANK, RERANK_V2
from lockgate.api.scores.score import SCORE
from lockgate.api.sglang.generate import GENERATE
from lockgate.api.sglang.tokens import DETOKENIZE, TOKENIZE

ENDPOINTS = (
    CHAT,
    COMPLETIONS,
    EMBEDDINGS,
    RESPONSES,
    INPUT_TOKENS,
    MESSAGES,
    COUNT_TOKENS,
    RERANK,
    RERANK_V2,
    CLASSIFY,
    SCORE,
    GENERATE,
    TOKENIZE,
    DETOKENIZE,
)
