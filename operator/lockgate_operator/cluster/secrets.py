"""Secrets, read one at a time by name. The operator may neither list nor watch them."""

import base64
import time
from collections.abc import Mapping

from lockgate_operator.cluster.api import Api, ApiError, Ref
from lockgate_operator.cluster.children import claim
from lockgate_operator.cluster.store import belongs_to
from lockgate_operator.manifests import meta
from lockgate_operator.manifests.patch import Refused
from lockgate_operator.resources.base import Json, Resource

UNUSED_SECONDS = 600


def entries(secret: Json) -> dict[str, str]:
    # A key that was saved on Windows may begin with a byte-order mark.
    return {
        name: base64.b64decode(value).decode("utf-8-sig", "replace") for name, value in secret.get("data", {}).items()
    }


def secret_of(owner: Resource, name: str, values: Mapping[str, str]) -> Json:
    data = {entry: base64.b64encode(value.encode()).decode() for entry, value in values.items()}
    return meta.child(owner, "v1", "Secret", name, data=data)


class Secrets:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._read: dict[Ref, tuple[float, Json | None]] = {}

    def known(self, owner: Resource, name: str) -> Json | None:
        """The owner's Secret as it was last seen."""
        _, secret = self._read.get(Ref("Secret", owner.namespace, name), (0, None))
        return secret if secret and belongs_to(secret, owner) else None

    async def read(self, namespace: str, name: str, *, max_age: float) -> Json | None:
        ref = Ref("Secret", namespace, name)
        if ref not in self._read or time.monotonic() - self._read[ref][0] >= max_age:
            self._read[ref] = (time.monotonic(), await self._api.get(ref))
        return self._read[ref][1]

    async def read_own(self, owner: Resource, name: str, *, max_age: float) -> Json | None:
        secret = await self.read(owner.namespace, name, max_age=max_age if self.known(owner, name) else 0)
        if secret:
            claim(secret, owner)
        return secret

    async def create(self, secret: Json) -> Json:
        try:
            return self._remember(await self._api.create(secret))
        except ApiError as error:
            if error.is_rejection:
                raise Refused(f"the API server refused the Secret {Ref.of(secret).name}: {error}") from error
            raise

    async def apply(self, secret: Json) -> Json:
        return self._remember(await self._api.apply(secret))

    async def delete_own(self, owner: Resource, name: str) -> None:
        secret = await self.read(owner.namespace, name, max_age=0)
        if secret and belongs_to(secret, owner):
            await self._api.delete(secret)
            del self._read[Ref.of(secret)]

    def forget_unused(self) -> None:
        expired = time.monotonic() - UNUSED_SECONDS
        self._read = {ref: seen for ref, seen in self._read.items() if seen[0] > expired}

    def _remember(self, secret: Json) -> Json:
        self._read[Ref.of(secret)] = (time.monotonic(), secret)
        return secret
