"""An embedding request's work on an engine."""

from collections.abc import Hashable, Sequence
from typing import Self

from lockgate.allowance import Allowance
from lockgate.engine.transport import EngineCall, EngineRequest, new_rid
from lockgate.engine.validator import Validator
from lockgate.errors import GatewayError, ReplicaFault
from lockgate.events import Usage, Vector, Vectors
from lockgate.fleet.names import Target
from lockgate.generation import Embedding
from lockgate.jobs.holding import with_scratch
from lockgate.jobs.job import Finished, Request, Restart, Step
from lockgate.prompt.prepare import prepare_embedding
from lockgate.replicas.replica import Replica
from lockgate.scheduling.demand import Demand, Needs
from lockgate.scheduling.reservation import Reservation
from lockgate.token_ids import PACKED_ID_BYTES, TokenIds
from lockgate.workers import by_size

# Checking this many numbers costs as much as one character of plain text.
_NUMBERS_PER_CHARACTER = 2
# One engine call asks for at most so many numbers. They come as 10 MB of JSON, which takes 10 ms to decode.
_NUMBERS_IN_A_CALL = 2**19
# It also sends at most so many ids, which take about as long to write.
_IDS_IN_A_CALL = 2**19
# A number in the engine's answer is in memory twice as text and twice decoded. Then it is kept in an array.
_ARRIVING_NUMBER_BYTES = 96
_KEPT_NUMBER_BYTES = 8


class EmbeddingJob:
    """The inputs of one embedding request, which all go to one engine."""

    delivered = False

    def __init__(self, request: Request[Embedding], target: Target, prompts: Sequence[TokenIds]) -> None:
        self.target = target
        self.prompt_tokens = sum(map(len, prompts))
        self.kind: Hashable = (target.adapter, request.input.dimensions is None)
        self._is_charged = False
        self._request = request
        self._prompts = prompts
        self._vectors: list[Vector] = []

    @classmethod
    async def prepare(cls, request: Request[Embedding], target: Target) -> Self:
        embedding = request.input
        size = sum(map(len, embedding.inputs))
        cohort = target.cohort
        memory = request.caller.memory
        prompts = await with_scratch(memory, size, prepare_embedding, embedding, cohort.model, cohort.window)
        job = cls(request, target, prompts)
        numbers = len(prompts) * (cohort.replicas[0].contents.vector_width or 0)
        await memory.reserve(
            job.prompt_tokens * PACKED_ID_BYTES
            + numbers * _KEPT_NUMBER_BYTES
            + min(numbers, _NUMBERS_IN_A_CALL) * _ARRIVING_NUMBER_BYTES
        )
        return job

    def output_to_set_aside(self, allowance: Allowance) -> int:
        allowance.require_room_for(list(map(len, self._prompts)), "inputs have", "Send fewer at once.")
        return 0

    def demand(self) -> Demand:
        caller = self._request.caller
        return Demand.of(
            self._prompts,
            needs=Needs(self.target.cohort.model, self.target.adapter),
            candidates=len(self._prompts),
            cache_salt=caller.tenant.cache_salt,
            affinity=caller.affinity,
        )

    async def attempt(self, reservation: Reservation) -> Step:
        # A client that leaves from here on has cost the engine its work.
        self._is_charged = True
        try:
            self._vectors = await self._embed(reservation.replica)
        except GatewayError as error:
            self._is_charged = False
            if isinstance(error, ReplicaFault):
                return Restart(error)
            raise
        return Finished()

    async def conclude(self) -> Vectors:
        return Vectors(self._vectors, self.used())

    def used(self) -> Usage:
        return Usage(self.prompt_tokens if self._is_charged else 0)

    async def _embed(self, replica: Replica) -> list[Vector]:
        most_vectors = _NUMBERS_IN_A_CALL // (replica.contents.vector_width or 1)
        most_inputs = _IDS_IN_A_CALL * len(self._prompts) // max(1, self.prompt_tokens)
        inputs_in_a_call = max(1, min(most_vectors, most_inputs))
        vectors: list[Vector] = []
        for start in range(0, len(self._prompts), inputs_in_a_call):
            vectors += await self._call_engine(replica, self._prompts[start : start + inputs_in_a_call])
        return vectors

    async def _call_engine(self, replica: Replica, prompts: Sequence[TokenIds]) -> list[Vector]:
        target = self.target
        call = EngineCall([EngineRequest(new_rid(), ids, {}) for ids in prompts], adapter=target.adapter)
        own_width = replica.contents.vector_width
        # SGLang refuses `dimensions` for a model that cannot be cut down, even if it is the model's own width.
        asked = self._request.input.dimensions
        dimensions = None if asked == own_width else asked
        validator = Validator(
            call,
            vocab_size=target.cohort.model.vocab_size,
            incremental=False,
            blame="dimensions" if dimensions else "input",
        )
        frames = await replica.transport.embed(call, dimensions, target.backend.limits)
        size = len(frames) * (own_width or 0) // _NUMBERS_PER_CHARACTER
        return await by_size(size, validator.check_vectors, frames, dimensions or own_width)
