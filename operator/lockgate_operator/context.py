"""What every pass works with."""

from dataclasses import dataclass

import httpx

from lockgate_operator.cluster.api import Api
from lockgate_operator.cluster.secrets import Secrets
from lockgate_operator.cluster.store import Store
from lockgate_operator.gateways.reports import Reports
from lockgate_operator.resources.base import Json
from lockgate_operator.settings import Settings


@dataclass(frozen=True)
class Context:
    settings: Settings
    api: Api
    store: Store
    secrets: Secrets
    reports: Reports
    http: httpx.AsyncClient

    async def patch(self, target: Json, changes: Json) -> None:
        if patched := await self.api.patch(target, changes):
            self.store.put(patched)

    async def annotate(self, target: Json, name: str, value: str) -> None:
        if target["metadata"].get("annotations", {}).get(name) != value:
            await self.patch(target, {"metadata": {"annotations": {name: value}}})
