"""All that a gateway serves: from a model's name to the backend revision that will answer."""

import random
from collections.abc import Iterator, Sequence

from msgspec import Struct

from lockgate.errors import BadRequest, NotFound, Unavailable
from lockgate.routing.backend import Backend, Revision
from lockgate.routing.hints import Hints
from lockgate.routing.hold import Hold
from lockgate.routing.model_store import ModelStore
from lockgate.routing.placement import Placement
from lockgate.routing.prefix_index import MAX_BLOCKS
from lockgate.routing.signal import Signal
from lockgate.table import Report, RouteTable, Task
from lockgate.tenants import Tenant, Tenants

RETRY_SECONDS = 5
NAMES_IN_AN_ERROR = 10


class Offer(Struct, frozen=True):
    """One backend's claim to a name."""

    backend: Backend
    adapter: str | None


class Target(Struct, frozen=True):
    backend: Backend
    revision: Revision
    adapter: str | None


class Fleet:
    def __init__(self, *, trust_anonymous: bool) -> None:
        """With `trust_anonymous`, a table that has no keys serves everyone."""
        self.table = RouteTable()
        self.tenants = Tenants()
        self.backends: dict[str, Backend] = {}
        self.offers: dict[str, list[Offer]] = {}
        self.hints = Hints()
        self.changed = Signal()
        """Fires with the table, and with a replica's state."""
        self.news = Signal()
        """Fires when the report is worth reading."""
        self.loaded = False
        self._trust_anonymous = trust_anonymous
        self._store = ModelStore()

    def apply(self, table: RouteTable) -> None:
        if self.loaded and table == self.table:
            return
        self.table, self.loaded = table, True
        anonymous = table.allow_anonymous or (self._trust_anonymous and not table.keys)
        self.tenants.apply(table.keys, allow_anonymous=anonymous)
        before, self.backends, self.offers = self.backends, {}, {}
        for route in table.backends:
            backend = before.pop(route.name, None) or Backend(
                route, self._store, Placement(self.hints.publish), self._announce
            )
            backend.apply(route, table)
            self.backends[route.name] = backend
            for name in route.served_names:
                self.offers.setdefault(name, []).append(Offer(backend, None))
            for name in route.adapters:
                self.offers.setdefault(name, []).append(Offer(backend, name))
        for backend in before.values():
            backend.apply(backend.route.model_copy(update={"replicas": ()}), table)
        replicas = [replica for backend in self.backends.values() for replica in backend.replicas.values()]
        for replica in replicas:
            replica.index.limit_blocks(MAX_BLOCKS // len(replicas))
        self.hints.apply(table, self.backends.values())
        self._announce()

    async def target(self, model: str, task: Task, tenant: Tenant) -> Target:
        """Holds the request while the model has no replica, which is also what wakes a sleeping one."""
        hold = None
        while True:
            offer = self._pick(self.offers_of(model, tenant), model, task)
            backend = offer.backend
            backend.note_demand()
            if target := _ready(offer):
                return target
            if not backend.held:
                self.news.fire()
            for stand_in in self._stand_ins(offer, model):
                if stand_in.backend.route.task == task and (target := _ready(stand_in)):
                    return target
            hold = hold or Hold()
            left = hold.seconds_left(backend)
            if left <= 0 or backend.held >= self.table.limits.max_queued_requests:
                message = f"The model {model} is not available. {backend.why_unavailable()}"
                raise Unavailable("model_unavailable", message, retry_after=RETRY_SECONDS)
            backend.held += 1
            try:
                await self.changed.wait(left)
            finally:
                backend.held -= 1

    def offers_of(self, model: str, tenant: Tenant) -> list[Offer]:
        if (offers := self.offers.get(model)) and tenant.may_use(model):
            return offers
        names = [name for name in self.offers if tenant.may_use(name)]
        listed = ", ".join(names[:NAMES_IN_AN_ERROR]) + (", ..." if len(names) > NAMES_IN_AN_ERROR else "")
        hint = f"The models here are: {listed}." if names else "There are no models here yet."
        message = f"The model {model[:256]!r} does not exist, or this key may not use it. {hint}"
        raise NotFound("model_not_found", message, param="model")

    def is_checked(self) -> bool:
        """Whether every replica in the table has had its first check."""
        replicas = (replica for backend in self.backends.values() for replica in backend.replicas.values())
        return self.loaded and all(replica.state != "checking" for replica in replicas)

    def report(self) -> Report:
        backends = {name: backend.report() for name, backend in self.backends.items()}
        return Report(serial=self.news.serial, table_revision=self.table.revision, backends=backends)

    def _pick(self, offers: Sequence[Offer], model: str, task: Task) -> Offer:
        if len(offers) == 1 and offers[0].backend.route.task == task:
            return offers[0]
        offers = [offer for offer in offers if offer.backend.route.task == task]
        if not offers:
            what = "makes embeddings: use /v1/embeddings" if task == "generate" else "is not an embedding model"
            raise BadRequest("wrong_task", f"The model {model} {what}.", param="model")
        weights = [offer.backend.route.weight for offer in offers]
        return random.choices(offers, weights if any(weights) else None)[0]

    def _stand_ins(self, offer: Offer, model: str) -> Iterator[Offer]:
        others = [other for other in self.offers[model] if other is not offer and other.backend.route.weight]
        yield from sorted(others, key=lambda other: -other.backend.route.weight)
        seen, backend = {offer.backend}, offer.backend
        while (fallback := self.backends.get(backend.route.fallback or "")) and fallback not in seen:
            yield Offer(fallback, offer.adapter)
            seen.add(backend := fallback)

    def _announce(self) -> None:
        self.changed.fire()
        self.news.fire()


def _ready(offer: Offer) -> Target | None:
    revisions = offer.backend.usable(offer.adapter)
    if len(revisions) > 1:
        revisions = random.choices(revisions, [len(revision.replicas) for revision in revisions])
    return Target(offer.backend, revisions[0], offer.adapter) if revisions else None
