"""Decides how many replicas each revision gets next. It reads nothing and writes nothing.

A new revision gains one replica at a time, and an old replica goes only when a new one has passed its check.
Without room for the extra replica, one old replica goes first. If the new revision fails while the old ones cannot
carry the load, it is withdrawn and the last good revision comes back.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum

from lockgate_operator.cluster.pods import Problem
from lockgate_operator.resources.backend import BackendStatus, Rollout

# The scheduler tries a waiting pod again up to ten seconds after another has gone.
RESCHEDULE_SECONDS = 15
# How long a new replica may go without a node after an old one has made room for it.
PLACEMENT_SECONDS = 60


class Phase(StrEnum):
    COMPLETE = "Complete"
    PROGRESSING = "Progressing"
    WAITING = "WaitingForRoom"
    IN_PLACE = "ReplacingInPlace"
    FAILING = "RevisionFailing"
    HALTED = "RolledBack"


@dataclass(frozen=True)
class Pool:
    """The replicas of one revision."""

    serving: int = 0
    placed: int = 0
    """Those that have a node, serving or not."""
    stopping: int = 0
    problem: Problem | None = None


@dataclass(frozen=True)
class Vacancy:
    """Room that was made by stopping an old replica."""

    target: str
    old_limit: int
    placed_before: int
    made_at: float


@dataclass(frozen=True)
class Situation:
    desired: int
    target: str
    stable: str | None
    pools: Mapping[str, Pool]
    policy: Rollout
    now: float
    halted: bool = False
    vacancy: Vacancy | None = None
    freed_at: float = -math.inf
    """When a replica was last seen stopping."""

    @property
    def new(self) -> Pool:
        return self.pools.get(self.target, Pool())

    @property
    def can_fall_back(self) -> bool:
        return self.stable not in (None, self.target)


@dataclass(frozen=True)
class Plan:
    sizes: dict[str, int]
    phase: Phase
    stable: str | None
    vacancy: Vacancy | None = None


def recall_vacancy(status: BackendStatus, pools: Mapping[str, Pool], now: float) -> Vacancy | None:
    """The room that was made before the operator restarted. If it were forgotten, it would never be given back."""
    progress = status.condition("RolledOut")
    if status.revision is None or progress is None or progress.reason != Phase.IN_PLACE:
        return None
    old = sum(pool.serving for revision, pool in pools.items() if revision != status.revision)
    return Vacancy(status.revision, old, status.updated_replicas, now)


def _keep_old(situation: Situation, count: int) -> dict[str, int]:
    """Up to `count` old replicas that serve, the stable revision's first. One that does not serve holds nothing up."""
    sizes = {}
    for revision in sorted(situation.pools.keys() - {situation.target}, key=lambda r: (r != situation.stable, r)):
        sizes[revision] = min(situation.pools[revision].serving, count)
        count -= sizes[revision]
    return sizes


def _fall_back(situation: Situation) -> Plan:
    assert situation.stable is not None
    proven = min(situation.new.serving, situation.desired)
    sizes = _keep_old(situation, situation.desired - proven) | {situation.target: proven}
    sizes[situation.stable] = sizes.get(situation.stable, 0) + situation.desired - sum(sizes.values())
    return Plan(sizes, Phase.HALTED, situation.stable)


def _next_vacancy(situation: Situation, old: int) -> Vacancy | None:
    new, vacancy = situation.new, situation.vacancy
    if vacancy and vacancy.target == situation.target and new.serving <= vacancy.placed_before:
        return vacancy
    if vacancy and vacancy.target != situation.target and not old and situation.can_fall_back:
        # The room that was made for an earlier spec passes to this one, and with it the duty to give it back.
        return Vacancy(situation.target, 0, 0, situation.now)
    since = new.problem.no_room_since if new.problem else None
    if since is None or not old or new.placed > new.serving or not situation.policy.replace_in_place:
        return None
    due = max(since + situation.policy.surge_wait_seconds, situation.freed_at + RESCHEDULE_SECONDS)
    return Vacancy(situation.target, old - 1, new.placed, situation.now) if situation.now >= due else None


def _went_unused(situation: Situation, vacancy: Vacancy) -> bool:
    waited = situation.now - max(vacancy.made_at, situation.freed_at)
    return situation.new.placed <= vacancy.placed_before and waited > PLACEMENT_SECONDS


def plan(situation: Situation) -> Plan:
    if situation.halted and situation.can_fall_back:
        return _fall_back(situation)
    desired, new = situation.desired, situation.new
    missing = max(desired - new.serving, 0)
    old = sum(_keep_old(situation, missing).values())
    failing = new.problem is not None and new.problem.fatal
    vacancy = _next_vacancy(situation, old) if missing else None
    if vacancy:
        old = min(old, vacancy.old_limit)
    never_placed = vacancy is not None and _went_unused(situation, vacancy)
    if situation.can_fall_back and ((failing and old < missing) or never_placed):
        return _fall_back(situation)

    sizes = _keep_old(situation, old) | {situation.target: max(desired - old, min(desired, new.serving + 1))}
    if not old and (new.serving or not desired or not situation.can_fall_back):
        return Plan(sizes, Phase.COMPLETE, situation.target if new.serving else situation.stable)
    if failing:
        return Plan(sizes, Phase.FAILING, situation.stable, vacancy)
    if vacancy:
        return Plan(sizes, Phase.IN_PLACE, situation.stable, vacancy)
    return Plan(sizes, Phase.WAITING if new.problem else Phase.PROGRESSING, situation.stable)
