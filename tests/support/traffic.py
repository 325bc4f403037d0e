"""Steady streaming requests against scripted engines, with every answer's text checked."""

import json
import random
import threading

import httpx

from tests.support.models import SMOL
from tests.support.scripted_engine import load_model
from tests.support.site import Site, until


class Traffic:
    """Clients never retry, so whatever one of them notices is a failure."""

    def __init__(self, site: Site, model: str, clients=4, tokens=20):
        self.answered, self.failures, self.wrong = 0, [], []
        self._url, self._model, self._tokens = f"{site.url()}/v1/completions", model, tokens
        self._headers = {"Authorization": f"Bearer {site.key}"}
        self._engine = load_model(SMOL)
        self._stop, self._lock = threading.Event(), threading.Lock()
        self._threads = [threading.Thread(target=self._client, args=[seed]) for seed in range(clients)]

    def __enter__(self):
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_):
        self._stop.set()
        for thread in self._threads:
            thread.join()

    def wait_for(self, more: int, timeout=180):
        """Returns when that many more requests have been answered."""
        goal = self.answered + more
        until(lambda: self.answered >= goal or self.failures, f"{more} more answers", timeout)
        self.check()

    def check(self):
        assert not self.failures, f"{len(self.failures)} failed: {self.failures[:5]}"
        assert not self.wrong, f"{len(self.wrong)} were wrong: {self.wrong[:5]}"

    def _client(self, seed: int):
        chance = random.Random(seed)
        with httpx.Client(headers=self._headers, trust_env=False, timeout=180) as http:
            while not self._stop.is_set():
                prompt = [chance.randrange(1000, 20000) for _ in range(12)]
                try:
                    answer = self._stream(http, prompt)
                except (httpx.HTTPError, AssertionError) as error:
                    self.failures.append(repr(error))
                    self._stop.wait(0.1)
                    continue
                if answer != (self._engine.expected_text(prompt, self._tokens), "length", self._tokens):
                    self.wrong.append((prompt, answer))
                with self._lock:
                    self.answered += 1

    def _stream(self, http: httpx.Client, prompt: list[int]) -> tuple[str, str, int]:
        body = {"model": self._model, "prompt": prompt, "max_tokens": self._tokens, "stream": True}
        response = http.post(self._url, json=body | {"stream_options": {"include_usage": True}})
        assert response.status_code == 200, response.text
        *events, last = [line.removeprefix("data: ") for line in response.text.split("\n") if line.startswith("data: ")]
        assert last == "[DONE]", last
        chunks = [json.loads(event) for event in events]
        choices = [choice for chunk in chunks for choice in chunk["choices"]]
        text = "".join(choice["text"] for choice in choices)
        return text, choices[-1]["finish_reason"], chunks[-1]["usage"]["completion_tokens"]
