"""Every POST route. A new dialect is added here."""

from lockgate.api.openai.chat import CHAT
from lockgate.api.openai.completions import COMPLETIONS
from lockgate.api.openai.embeddings import EMBEDDINGS
from lockgate.api.sglang import GENERATE
from lockgate.api.tokens import DETOKENIZE, TOKENIZE

ENDPOINTS = (CHAT, COMPLETIONS, EMBEDDINGS, GENERATE, TOKENIZE, DETOKENIZE)
