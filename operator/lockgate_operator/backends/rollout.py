"""Decides how many replicas each revision gets next. It reads nothing and writes nothing.

A new revision gains one replica at a time, and an old replica goes only when a new one has passed its check.
Without room for the extra replica, one old replica goes first. If the new revision fails while the old ones cannot
carry the load, it is withdrawn and the last good revision comes back.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from enum import StrEnum

from lockgate_operator.cluster.pods import Problem
from lockgate_operator.resources.backend import Rollout

# How long the scheduler gets to place a new replica once an old one has made room.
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
    since: float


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
    vacancy: Vacancy | None = None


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
    return Plan(sizes, Phase.HALTED)


def _next_vacancy(situation: Situation, old: int) -> Vacancy | None:
    new, vacancy = situation.new, situation.vacancy
    stopping = any(pool.stopping for pool in situation.pools.values())
    if vacancy and vacancy.target == situation.target and new.serving <= vacancy.placed_before:
        waiting_for_scheduler = not stopping and new.placed <= vacancy.placed_before
        return vacancy if waiting_for_scheduler else replace(vacancy, since=situation.now)
    since = new.problem.no_room_since if new.problem else None
    if since is None or situation.now - since < situation.policy.surge_wait_seconds:
        return None
    if not situation.policy.replace_in_place or not old or stopping or new.placed > new.serving:
        return None
    return Vacancy(situation.target, old - 1, new.placed, situation.now)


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
    never_placed = vacancy is not None and situation.now - vacancy.since > PLACEMENT_SECONDS
    if situation.can_fall_back and ((failing and old < missing) or never_placed):
        return _fall_back(situation)

    sizes = _keep_old(situation, old) | {situation.target: max(desired - old, min(desired, new.serving + 1))}
    if not old and (new.serving or not desired or not situation.can_fall_back):
        return Plan(sizes, Phase.COMPLETE)
    if failing:
        return Plan(sizes, Phase.FAILING, vacancy)
    if vacancy:
        return Plan(sizes, Phase.IN_PLACE, vacancy)
    return Plan(sizes, Phase.WAITING if new.problem else Phase.PROGRESSING)
