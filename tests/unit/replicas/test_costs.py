"""An engine's speeds are learned from its reports."""

import random

import pytest
from msgspec.structs import replace

from lockgate.engine.transport import EngineStatus
from lockgate.replicas.costs import FIRST_PREFILL_RATE, Costs
from lockgate.replicas.targets import TOKEN_SECONDS, prefill_share

STARTED = EngineStatus([0], 0, 0, 0, 0, 0, 0, 0, 0, 0)


def prefilled(status, tokens, steps, seconds):
    return replace(
        status,
        prefilled_tokens=status.prefilled_tokens + tokens,
        prefill_steps=status.prefill_steps + steps,
        prefill_seconds=status.prefill_seconds + seconds,
    )


def taught(*reports):
    costs = Costs()
    for before, after in zip((None, *reports), reports, strict=False):
        costs.learn(before, after)
    return costs


@pytest.mark.parametrize("seed", range(20))
def test_the_speeds_of_any_engine_are_learned_from_noisy_reports(seed):
    chance = random.Random(seed)
    rate = 10 ** chance.uniform(2, 4.7)
    empty = 10 ** chance.uniform(-2.3, -1)
    per_candidate = 10 ** chance.uniform(-4.7, -3)
    per_token = 10 ** chance.uniform(-8, -7)

    def step_seconds(candidates, context_tokens):
        return empty + per_candidate * candidates + per_token * context_tokens

    reports = [STARTED]
    for _ in range(40):
        candidates = chance.randint(1, 60)
        context_tokens = chance.randint(1000, 400_000)
        reports.append(replace(reports[-1], running=candidates, cache_tokens=context_tokens))
        for _ in range(5):
            seconds = 10 * step_seconds(candidates, context_tokens) * chance.uniform(0.9, 1.1)
            last = prefilled(reports[-1], 32_768, 1, 32_768 / rate * chance.uniform(0.9, 1.1))
            reports.append(
                replace(last, decode_steps=last.decode_steps + 10, decode_seconds=last.decode_seconds + seconds)
            )
    costs = taught(*reports)
    assert costs.prefill_rate == pytest.approx(rate, rel=0.1)
    assert costs.step_seconds(30, 200_000) == pytest.approx(step_seconds(30, 200_000), rel=0.15)


def test_a_new_gateway_knows_the_prefill_rate_from_the_first_report():
    assert taught(prefilled(STARTED, 800_000, 100, 100)).prefill_rate == 8000


def test_short_prompts_do_not_make_an_engine_seem_slow():
    assert taught(STARTED, prefilled(STARTED, 10_000, 1000, 16)).prefill_rate == FIRST_PREFILL_RATE


def test_a_stall_and_a_restart_leave_the_rate_as_it_was():
    warm = prefilled(STARTED, 80_000, 10, 10)
    assert taught(warm, prefilled(warm, 10, 1, 30), STARTED).prefill_rate == pytest.approx(8000, rel=0.01)


def test_the_share_of_prefill_leaves_streams_their_pace_unless_the_engine_could_never_keep_it():
    costs = Costs()
    assert costs.step_seconds(30, 400_000) / (1 - prefill_share(costs, 30, 400_000)) < TOKEN_SECONDS
    costs.empty_step_seconds = 0.08
    assert prefill_share(costs, 1, 100) == 1
