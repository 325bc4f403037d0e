"""A request's way, for every dialect.

Generation -> backend revision (wake, hold) -> prompt ids -> admission -> replica -> validated events -> Outcome
"""

import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

from lockgate import metrics
from lockgate.events import Outcome, Sink, Usage, Vectors
from lockgate.generation import Embedding, Generation
from lockgate.jobs.embedding import EmbeddingJob, plan_embedding
from lockgate.jobs.generating import GenerationJob
from lockgate.jobs.plan import plan_generation, size_of
from lockgate.jobs.workers import by_size
from lockgate.prompt.prepare import prepare
from lockgate.routing.backend import Revision
from lockgate.routing.dispatch import Dispatch
from lockgate.routing.fleet import Fleet, Target
from lockgate.routing.retries import Attempts
from lockgate.table import Task
from lockgate.tenants import Caller

AnyJob = TypeVar("AnyJob", GenerationJob, EmbeddingJob)


class Pipeline:
    """Every method raises GatewayError. Cancelling one aborts the engine's work."""

    def __init__(self, fleet: Fleet) -> None:
        self.fleet = fleet

    async def generate(self, generation: Generation, caller: Caller, sink: Sink | None = None) -> Outcome:
        """Events go to the sink as they come or, without one, into the outcome's choices."""
        arrived = time.monotonic()

        async def plan(target: Target) -> GenerationJob:
            planned = await by_size(size_of(generation), plan_generation, generation, target.revision)
            return GenerationJob(planned, target, caller, sink, arrived)

        job = await self._run(generation.model, "generate", caller, plan)
        return await job.conclude()

    async def embed(self, embedding: Embedding, caller: Caller) -> Vectors:
        async def plan(target: Target) -> EmbeddingJob:
            prompts = await by_size(sum(map(len, embedding.inputs)), plan_embedding, embedding, target.revision)
            return EmbeddingJob(prompts, embedding.dimensions, target, caller)

        job = await self._run(embedding.model, "embed", caller, plan)
        return Vectors(job.vectors, job.usage())

    async def prompt_ids(self, generation: Generation, revision: Revision) -> list[int]:
        """What an engine would be sent for a chat, however long."""
        return (await by_size(size_of(generation), prepare, generation, revision.model)).prompts[0]

    async def revision(self, model: str, caller: Caller) -> Revision:
        """For work that needs a tokenizer and no engine. It wakes a model only if this gateway has never seen it."""
        caller.tenant.count_request()
        offers = self.fleet.offers_of(model, caller.tenant)
        backend = max((offer.backend for offer in offers), key=lambda backend: backend.route.weight)
        return backend.last_revision or (await self.fleet.target(model, backend.route.task, caller.tenant)).revision

    async def _run(self, model: str, task: Task, caller: Caller, plan: Callable[[Target], Awaitable[AnyJob]]) -> AnyJob:
        tenant, attempts = caller.tenant, Attempts()
        tenant.count_request()
        while True:
            target = await self.fleet.target(model, task, tenant)
            job = await plan(target)
            # Charged in advance, or a burst of long prompts would all pass before the first was counted.
            tenant.reserve_tokens(job.prompt_tokens)
            try:
                if await Dispatch(self.fleet, target, caller, job, attempts).run():
                    return job
            finally:
                used = job.usage() if job.answered else Usage(0)
                tenant.count_tokens(used.prompt_tokens + used.completion_tokens - job.prompt_tokens)
                metrics.count_tokens(target.backend.name, tenant.name, used)
