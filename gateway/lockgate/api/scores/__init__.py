"""Reranking as Cohere and Jina have it, and classes and scores as SGLang has them."""
