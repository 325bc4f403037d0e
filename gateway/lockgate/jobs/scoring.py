"""A scoring's work on engines. A large one goes in lots to all the replicas that run the same weights."""

import time
from array import array
from collections.abc import Hashable, Sequence
from functools import partial
from typing import Self

from msgspec.structs import replace

from lockgate.affinity import NO_AFFINITY
from lockgate.allowance import Allowance
from lockgate.engine import speculation
from lockgate.engine.scoring import score, scoring_call
from lockgate.errors import BadRequest, GatewayError, ReplicaFault
from lockgate.events import Usage
from lockgate.fleet.names import Target
from lockgate.jobs.holding import with_scratch
from lockgate.jobs.job import Finished, Request, Restart, Resume, Step
from lockgate.jobs.lots import run_lots
from lockgate.jobs.scoring_lots import LOTS_PER_RANK, bytes_to_hold, divide, labels_of
from lockgate.prompt.scoring import ScoringPrompts, prepare_scoring, size_of_scoring
from lockgate.replicas.prefix_index import prefix_keys
from lockgate.replicas.replica import Replica
from lockgate.scheduling.demand import Demand, Needs
from lockgate.scheduling.reservation import Reservation
from lockgate.scheduling.ticket import Ticket
from lockgate.scoring import Scores, Scoring
from lockgate.workers import by_size


class ScoringJob:
    """The prompts of one scoring. A lot is a range of them, and one that has its scores is never run again."""

    delivered = False

    def __init__(self, request: Request[Scoring], target: Target, prompts: ScoringPrompts) -> None:
        self.target = target
        self.prompt_tokens = sum(map(len, prompts.ids))
        self.kind: Hashable = (target.adapter, request.task)
        self._caller = request.caller
        self._prompts = prompts
        self._lots = divide(prompts, target.cohort.replicas)
        self._lots_at_once = LOTS_PER_RANK * sum(len(replica.ranks) for replica in target.cohort.replicas)
        self._rows: dict[range, Sequence[Sequence[float]]] = {}
        self._charged: set[range] = set()
        self._failed_on: list[Replica] = []
        self._needs = _first_needs(target, prompts)

    @classmethod
    async def prepare(cls, request: Request[Scoring], target: Target) -> Self:
        scoring = request.input
        cohort = target.cohort
        memory = request.caller.memory
        size = size_of_scoring(scoring)
        prompts = await with_scratch(memory, size, prepare_scoring, scoring, cohort.model, cohort.window)
        job = cls(request, target, prompts)
        weigh = partial(bytes_to_hold, prompts, job._lots, cohort.model, lots_at_once=job._lots_at_once)
        await memory.reserve(await by_size(size, weigh))
        return job

    def output_to_set_aside(self, allowance: Allowance) -> int:
        allowance.require_room_for(list(map(len, self._prompts.ids)), "inputs have", "Send fewer at once.")
        return 0

    def demand(self) -> Demand:
        """That of its first lot that has no scores."""
        return replace(self._demand_of(self._unfinished()[0]), affinity=self._caller.affinity)

    async def attempt(self, reservation: Reservation) -> Step:
        # The scores of other weights could not be compared with these.
        self._needs = replace(self._needs, weights=reservation.replica.contents.weights)
        lots = self._unfinished()
        if len(lots) == 1:
            step = await self._run(lots[0], reservation)
        else:
            step = await self._spread(lots, reservation)
        if isinstance(step, Resume) and step.replica is reservation.replica and not self._rows:
            return Restart(step.fault)
        return step

    async def conclude(self) -> Scores:
        head = self.target.cohort.model.head
        return Scores(
            rows=[row for lot in self._lots for row in self._rows[lot]],
            scale=head.scale if head else "logprobs",
            labels=head.labels if head else (),
            prompt_tokens=self.prompt_tokens,
        )

    def used(self) -> Usage:
        return Usage(sum(map(self._tokens_in, self._charged)))

    async def _spread(self, lots: list[range], first_reservation: Reservation) -> Step:
        backend = self.target.backend
        tickets: dict[range, Ticket] = {}

        async def reserve(lot: range) -> Reservation | None:
            ticket = tickets[lot] = Ticket(self._caller.tenant)
            ticket.failed_on = self._failed_on
            backend.steer(ticket, self.kind)
            return await backend.queue.reserve(ticket, self._demand_of(lot))

        async def run(lot: range, reservation: Reservation) -> Step:
            step = await self._run(lot, reservation)
            # The pipeline hears only of the first replica and of a fault, and these successes are evidence too.
            if lot in tickets and isinstance(step, Finished):
                backend.judge(reservation.replica, tickets[lot], self.kind, fault=None)
            return step

        return await run_lots(lots, first_reservation, reserve=reserve, run=run, at_once=self._lots_at_once)

    async def _run(self, lot: range, reservation: Reservation) -> Step:
        replica = reservation.replica
        # A client that leaves from here on has cost the engine its work.
        self._charged.add(lot)
        try:
            self._rows[lot] = await self._call_engine(lot, reservation)
        except GatewayError as error:
            self._charged.remove(lot)
            if not isinstance(error, ReplicaFault):
                raise
            self._failed_on.append(replica)
            return Resume(error, replica)
        replica.vitals.last_frame = time.monotonic()
        return Finished()

    async def _call_engine(self, lot: range, reservation: Reservation) -> Sequence[Sequence[float]]:
        prompts = self._prompts
        replica = reservation.replica
        info = replica.contents.info
        model = self.target.cohort.model
        places = slice(lot.start, lot.stop)
        label_ids = labels_of(prompts, lot)
        call = scoring_call(prompts.ids[places], pairs=prompts.pairs[places], label_ids=label_ids)
        call.adapter = self.target.adapter
        call.cache_salt = self._caller.tenant.cache_salt
        if info.ranks > 1:
            call.rank = reservation.rank.number
        rows = await score(
            replica.transport,
            info,
            call,
            self.target.backend.limits,
            vocab_size=model.vocab_size,
            width=len(model.head.labels) if model.head else len(label_ids),
            blame=prompts.param,
        )
        if not label_ids:
            return rows
        # The engine has scored the labels of all the lot's prompts after each of them.
        columns = {token: column for column, token in enumerate(label_ids)}
        own_labels = prompts.label_ids[places]
        return [array("d", [row[columns[token]] for token in own]) for row, own in zip(rows, own_labels, strict=True)]

    def _demand_of(self, lot: range) -> Demand:
        # The engines of the other tasks keep no prefixes.
        is_cached = self.target.backend.route.task == "generate"
        first_prompt = self._prompts.ids[lot.start]
        return Demand(
            needs=self._needs,
            candidates=len(lot),
            prompt_tokens=self._tokens_in(lot),
            prefix_keys=prefix_keys(first_prompt, self._caller.tenant.cache_salt, self.target.adapter)
            if is_cached
            else (),
            affinity=NO_AFFINITY,
            is_lot=len(self._lots) > 1,
        )

    def _tokens_in(self, lot: range) -> int:
        return sum(map(len, self._prompts.ids[lot.start : lot.stop]))

    def _unfinished(self) -> list[range]:
        return [lot for lot in self._lots if lot not in self._rows]


def _first_needs(target: Target, prompts: ScoringPrompts) -> Needs:
    """Keeps the request from the engines that cannot score tokens. Raises BadRequest if that leaves none."""
    if not prompts.label_ids:
        return Needs(target.cohort.model, target.adapter)
    if any(replica.url.startswith("grpc:") for replica in target.backend.route.replicas):
        message = "`label_token_ids` is not supported where engines are reached over gRPC, as this model's are."
        raise BadRequest("unsupported_parameter", message, param="label_token_ids")
    needs = Needs(target.cohort.model, target.adapter, options=frozenset({"logprobs"}))
    if not needs.among(target.cohort.replicas):
        raise speculation.refusal("label_token_ids")
    return needs
