"""From a request to token ids: chat template, tokenizer and grammar constraints."""
