"""An embedding request's work on an engine."""

from collections.abc import Sequence

from lockgate.engine.transport import EngineCall, EngineRequest, new_rid
from lockgate.engine.validator import Validator
from lockgate.errors import ReplicaFault
from lockgate.events import Usage
from lockgate.generation import Embedding
from lockgate.jobs.plan import check_ids, check_length
from lockgate.jobs.workers import by_size
from lockgate.routing.admission import Ticket
from lockgate.routing.backend import Revision
from lockgate.routing.fleet import Target
from lockgate.routing.placement import Demand
from lockgate.routing.replica import Lease
from lockgate.tenants import Caller

# What checking one vector costs, in characters of plain text.
_CHARACTERS_PER_VECTOR = 2000


def plan_embedding(embedding: Embedding, revision: Revision) -> list[list[int]]:
    revision.model.guard.admit(embedding.inputs, "input")
    prompts = []
    for given in embedding.inputs:
        check_length(min(len(given), 1), revision, "input")
        ids = (
            revision.model.encode(revision.model.guard.text(given), limit=revision.max_prompt, param="input")
            if isinstance(given, str)
            else given
        )
        check_length(len(ids), revision, "input")
        check_ids(ids, revision.model.vocab_size, "input")
        prompts.append(ids)
    return prompts


class EmbeddingJob:
    delivered = False

    def __init__(self, prompts: Sequence[list[int]], dimensions: int | None, target: Target, caller: Caller) -> None:
        self.answered = False
        self.vectors: list[list[float]] = []
        self.prompt_tokens = sum(map(len, prompts))
        self._prompts = prompts
        self._dimensions = dimensions
        self._target = target
        self._caller = caller

    def demand(self) -> Demand:
        caller = self._caller
        return Demand(self._prompts, len(self._prompts), caller.tenant.cache_salt, self._target.adapter, caller.session)

    async def attempt(self, lease: Lease, ticket: Ticket) -> None:
        target, replica = self._target, lease.replica
        call = EngineCall([EngineRequest(new_rid(), ids, {}) for ids in self._prompts], adapter=target.adapter)
        # SGLang refuses `dimensions` for a model that cannot be cut down, even if it is the model's own width.
        dimensions = None if self._dimensions == replica.vector_width else self._dimensions
        blame = "dimensions" if dimensions else "input"
        validator = Validator(call, vocab_size=target.revision.model.vocab_size, incremental=False, blame=blame)
        frames = await replica.transport.embed(call, dimensions, target.backend.limits)
        size = len(frames) * _CHARACTERS_PER_VECTOR
        self.vectors = await by_size(size, validator.check_vectors, frames, dimensions or replica.vector_width)
        self.answered = True

    def recover(self, fault: ReplicaFault) -> bool:
        return True

    def usage(self) -> Usage:
        return Usage(self.prompt_tokens)
