"""A model that computes nothing, and sleeps for as long as a GPU would take."""

import os
import time
from pathlib import Path
from types import SimpleNamespace

import torch  # deptry: ignore
from sglang.srt.layers.logits_processor import LogitsProcessorOutput  # deptry: ignore

# At this logit the word is drawn every time, at any usual temperature.
CERTAIN = 30.0


class TimedForCausalLM(torch.nn.Module):
    """Always predicts one token. Its settings are the `timed` object in the model's config.json."""

    def __init__(self, config, quant_config=None, prefix=""):
        super().__init__()
        self.config = config
        # SGLang expects a model to have at least one parameter.
        self.weight = torch.nn.Parameter(torch.zeros(1))
        self._timed = SimpleNamespace(**config.timed)
        self._logits = torch.zeros(self._timed.logits, dtype=torch.float32)
        self._logits[self._timed.word_id] = CERTAIN
        self._last_step_end = 0.0
        self._has_more_work = False
        self._behind_seconds = 0.0
        self._lateness_file = Path(config.name_or_path, f"late-seconds-{os.getpid()}")

    def load_weights(self, weights):
        pass

    def forward(self, input_ids, positions, forward_batch, **_):
        requests = forward_batch.batch_size
        decodes = forward_batch.forward_mode.is_decode()
        if self._timed.catch_up_seconds:
            self._fall_behind(decodes)
        if decodes:
            seconds = self._decode_seconds(requests, context_tokens=int(positions.sum()) + requests)
            self._sleep(self._catch_up(seconds))
        else:
            self._sleep(self._prefill_seconds(len(input_ids)))
        self._has_more_work = not decodes or requests > 1
        return LogitsProcessorOutput(next_token_logits=self._logits.repeat(requests, 1))

    def _decode_seconds(self, requests: int, context_tokens: int) -> float:
        timed = self._timed
        reading_cache = timed.seconds_per_context_token * context_tokens
        return timed.step_seconds + timed.seconds_per_request * requests + reading_cache

    def _prefill_seconds(self, tokens: int) -> float:
        return max(self._timed.step_seconds, tokens / self._timed.prefill_tokens_per_second)

    def _fall_behind(self, decodes: bool) -> None:
        """A busy engine's pause, beyond what `_sleep` hides, is a wait for a crowded CPU. A GPU would have worked."""
        pause = max(0.0, time.monotonic() - self._timed.step_seconds - self._last_step_end)
        # The model cannot see its queue. A long pause before a prefill means that the last requests ended together.
        was_busy = decodes or (self._has_more_work and pause < self._timed.catch_up_seconds)
        self._behind_seconds = self._behind_seconds + pause if was_busy else 0.0
        if self._behind_seconds > self._timed.catch_up_seconds:
            with self._lateness_file.open("a") as file:
                file.write(f"{self._behind_seconds - self._timed.catch_up_seconds}\n")
            self._behind_seconds = self._timed.catch_up_seconds

    def _catch_up(self, seconds: float) -> float:
        """Only decode steps make up for lost time, so that no first token comes sooner than its prefill allows."""
        made_up = min(self._behind_seconds, seconds / 2)
        self._behind_seconds -= made_up
        return seconds - made_up

    def _sleep(self, seconds: float) -> None:
        # On a GPU the scheduler's own work overlaps a step. So up to one step of it counts towards this one.
        now = time.monotonic()
        start = max(self._last_step_end, now - self._timed.step_seconds)
        self._last_step_end = start + seconds
        time.sleep(max(0.0, self._last_step_end - now))


EntryClass = TimedForCausalLM
