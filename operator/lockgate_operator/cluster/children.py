"""Makes a resource's children match what was planned, writing only what differs."""

import asyncio
import logging
from collections.abc import Sequence

from lockgate_operator.cluster.api import CHILD_KINDS, Api, ApiError, Ref
from lockgate_operator.cluster.store import Store, belongs_to
from lockgate_operator.manifests import meta
from lockgate_operator.manifests.patch import Refused
from lockgate_operator.resources.base import Json, Resource

log = logging.getLogger(__name__)


def claim(live: Json, owner: Resource) -> None:
    """The operator may write anything, but a resource's author may not use it to overwrite other people's objects."""
    if not belongs_to(live, owner):
        raise Refused(
            f"the {live['kind']} {live['metadata']['name']} exists and belongs to something else; "
            f"delete it, or give the {owner.kind} another name"
        )


def _edit_mark(live: Json) -> object:
    """Changes when the object is edited, but not, where its kind counts generations, when its status moves."""
    metadata = live["metadata"]
    return metadata["uid"], metadata.get("generation") or metadata["resourceVersion"], metadata.get("labels")


class Children:
    """The children of one resource."""

    def __init__(self, api: Api, store: Store) -> None:
        self._api = api
        self._store = store
        # What was last sent, and what came of it. Comparing objects instead would trip over the server's defaults.
        self._applied: dict[Ref, tuple[str, object]] = {}

    async def apply(self, owner: Resource, wanted: Json) -> None:
        ref, content = Ref.of(wanted), meta.digest(wanted)
        live = self._store.get(ref)
        if live and self._applied.get(ref) == (content, _edit_mark(live)):
            return
        if live := live or await self._api.get(ref):
            claim(live, owner)
        try:
            live = await self._api.apply(wanted)
        except ApiError as error:
            if error.is_rejection:
                raise Refused(f"the API server refused the {ref.kind} {ref.name}: {error}") from error
            raise
        self._store.put(live)
        self._applied[ref] = (content, _edit_mark(live))
        log.info("Applied", extra=ref.log_fields)

    async def apply_all(self, owner: Resource, wanted: Sequence[Json]) -> Refused | None:
        """An object that is refused does not keep the others from being applied."""
        refusal = None
        for outcome in await asyncio.gather(*(self.apply(owner, body) for body in wanted), return_exceptions=True):
            if isinstance(outcome, Refused):
                refusal = refusal or outcome
            elif outcome is not None:
                raise outcome
        return refusal

    async def prune(self, owner: Resource, wanted: Sequence[Json]) -> None:
        keep = {Ref.of(body) for body in wanted}
        self._applied = {ref: state for ref, state in self._applied.items() if ref in keep}
        for live in self._store.children(owner, *CHILD_KINDS):
            if Ref.of(live) not in keep and "deletionTimestamp" not in live["metadata"]:
                await self._api.delete(live)
                self._store.remove(live)
                log.info("Deleted", extra=Ref.of(live).log_fields)
