"""Fetches a replica's tokenizer, template and defaults. Replicas with the same files share one loaded model."""

import asyncio
import hashlib
from collections.abc import Awaitable, Callable, Hashable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from weakref import WeakValueDictionary

import httpx
from pydantic import BaseModel, ValidationError

from lockgate.engine.transport import EngineInfo
from lockgate.errors import UnusableModel
from lockgate.memory.budget import Budget
from lockgate.prompt.model import MODEL_FILES, Model
from lockgate.table import ToolFormat

FETCH_SECONDS = 60
# Replicas that start together share one download.
SHARE_SECONDS = 10
# Loading a tokenizer takes up to about this many bytes for each byte of its files.
LOADING_BYTES_PER_BYTE = 14


@dataclass(frozen=True)
class Source:
    """All that the route table says of where a replica's files are and how to read them."""

    files_url: str | None
    key: str | None
    tokenizer: str | None
    chat_template: str | None
    tool_format: ToolFormat | None


class _Manifest(BaseModel):
    """What the file server beside an engine offers: each file's digest, or why there are none."""

    commit: str | None = None
    files: dict[str, str] = {}
    problem: str | None = None


class ModelStore:
    """The models that replicas use, each loaded once."""

    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        # A model lives as long as a replica uses it.
        self._models: WeakValueDictionary[Hashable, Model] = WeakValueDictionary()
        self._loading: dict[Hashable, asyncio.Future[Model]] = {}

    async def load(self, source: Source, info: EngineInfo) -> tuple[Model, str]:
        """The model, and a name for the engine's weights. Raises UnusableModel, or GatewayError if memory is short."""
        if source.files_url:
            manifest = await self._manifest(source)
            digests = {name: digest for name, digest in manifest.files.items() if name in MODEL_FILES}
            model = await self._build(digests, source, lambda: self._download(source, digests))
            return model, manifest.commit or info.weights
        place = source.tokenizer or info.tokenizer
        revision = info.revision if place == info.tokenizer else None

        async def from_place() -> Model:
            files = await asyncio.to_thread(_read_files, place, revision)
            digests = {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}
            return await self._build(digests, source, lambda: asyncio.sleep(0, files))

        identity = (place, revision, source.chat_template, source.tool_format)
        return await self._once(identity, from_place), info.weights

    async def _build(
        self, digests: Mapping[str, str], source: Source, fetch: Callable[[], Awaitable[Mapping[str, bytes]]]
    ) -> Model:
        identity = (frozenset(digests.items()), source.chat_template, source.tool_format)

        async def build() -> Model:
            files = await fetch()
            async with self._budget.room_for_tokenizer(sum(map(len, files.values())) * LOADING_BYTES_PER_BYTE):
                model = await asyncio.to_thread(
                    Model, files, chat_template=source.chat_template, tool_format=source.tool_format
                )
            self._models[identity] = model
            return model

        return self._models.get(identity) or await self._once(identity, build)

    async def _once(self, identity: Hashable, make: Callable[[], Awaitable[Model]]) -> Model:
        """Callers that ask for the same thing at about the same time share one call of `make`."""

        def forget(loading: asyncio.Future[Model]) -> None:
            failed = loading.cancelled() or loading.exception()
            loading.get_loop().call_later(0 if failed else SHARE_SECONDS, self._loading.pop, identity)

        if identity not in self._loading:
            self._loading[identity] = asyncio.ensure_future(make())
            self._loading[identity].add_done_callback(forget)
        return await asyncio.shield(self._loading[identity])

    @cached_property
    def _client(self) -> httpx.AsyncClient:
        # A proxy in the environment must not see engine keys.
        return httpx.AsyncClient(timeout=FETCH_SECONDS, trust_env=False, limits=httpx.Limits(keepalive_expiry=0))

    async def _manifest(self, source: Source) -> _Manifest:
        try:
            manifest = _Manifest.model_validate_json(await self._get(source, "manifest"))
        except ValidationError:
            raise UnusableModel("the file server beside the engine sent no manifest") from None
        if manifest.problem:
            raise UnusableModel(manifest.problem)
        return manifest

    async def _download(self, source: Source, digests: Mapping[str, str]) -> dict[str, bytes]:
        files = {name: await self._get(source, f"files/{name}") for name in digests}
        for name, content in files.items():
            if hashlib.sha256(content).hexdigest() != digests[name]:
                raise UnusableModel(f"{name} changed while it was fetched")
        return files

    async def _get(self, source: Source, path: str) -> bytes:
        headers = {"authorization": f"Bearer {source.key}"} if source.key else {}
        try:
            response = await self._client.get(f"{source.files_url}/{path}", headers=headers)
        except httpx.HTTPError as error:
            raise UnusableModel(f"the file server beside the engine is away ({type(error).__name__})") from None
        if response.status_code != 200:
            raise UnusableModel(f"the file server beside the engine answers /{path} with {response.status_code}")
        return response.content


def _read_files(place: str, revision: str | None) -> dict[str, bytes]:
    folder = Path(place).expanduser()
    try:
        if not folder.is_dir():
            # The hub client is imported late, because gateway pods never need it.
            from huggingface_hub import snapshot_download
            from huggingface_hub.utils.tqdm import disable_progress_bars

            disable_progress_bars()
            folder = Path(snapshot_download(place, revision=revision, allow_patterns=list(MODEL_FILES)))
        return {name: (folder / name).read_bytes() for name in MODEL_FILES if (folder / name).is_file()}
    except Exception as error:  # The hub client's errors have no common base.
        raise UnusableModel(
            f"{place!r} is neither a folder here nor a model that the hub gives out ({type(error).__name__}); "
            "name the tokenizer with --tokenizer, or set HF_TOKEN for a gated model"
        ) from None
