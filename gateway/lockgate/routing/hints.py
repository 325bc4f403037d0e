"""Gives gateways that share engines one view of them: each tells the others its load and the prefixes it has sent.

Every gateway subscribes to every peer over a WebSocket. It is soft state: what a peer said of its load is forgotten
when its connection ends, and a hint that is lost only makes a choice worse. Hints hold hashes, never a prompt.
"""

import asyncio
import logging
import secrets
from collections import deque
from collections.abc import Awaitable, Callable, Iterable, Sequence

from msgspec import DecodeError, Struct, msgpack
from prometheus_client import Gauge
from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import WebSocketException

from lockgate.metrics import REGISTRY
from lockgate.routing.backend import Backend
from lockgate.routing.replica import Replica
from lockgate.table import RouteTable

PATH = "/hints"
# A change goes out at once, and those that follow within this time go together.
BATCH_SECONDS = 0.004
# For each subscriber. One that falls further behind misses the oldest.
MAX_UNSENT_PROMPTS = 1024
MAX_MESSAGE_BYTES = 16 * 2**20
PING_SECONDS = 5
RECONNECT_SECONDS = 1

_PEERS = Gauge("lockgate_connected_peers", "Other gateways whose hints this one hears", registry=REGISTRY)
_PEERS_RUNNING = Gauge("lockgate_peer_running_candidates", "What those gateways say they run", registry=REGISTRY)

log = logging.getLogger(__name__)

Address = tuple[str, str]
"""A backend's name and a replica's."""


class Hint(Struct, omit_defaults=True):
    loads: list[tuple[Address, int, int]] = []
    """The sender's running candidates and queued prefill tokens, in full, for replicas where they changed."""
    prompts: list[tuple[Address, Sequence[int]]] = []
    indexes: list[tuple[Address, list[tuple[int, int]]]] = []
    """Sent at the start, so that a new gateway knows what the engines have cached."""


_decode = msgpack.Decoder(Hint).decode


class _Outbox:
    def __init__(self, replicas: Iterable[Replica]) -> None:
        self.changed = set(replicas)
        self.prompts: deque[tuple[Replica, Sequence[int]]] = deque(maxlen=MAX_UNSENT_PROMPTS)
        self.filled = asyncio.Event()


class Hints:
    def __init__(self) -> None:
        self._id = secrets.token_hex(8)
        self._backends: list[Backend] = []
        self._replicas: dict[Address, tuple[Replica, Backend]] = {}
        self._addresses: dict[Replica, Address] = {}
        self._outboxes: list[_Outbox] = []
        self._subscriptions: dict[tuple[str, str], asyncio.Task[None]] = {}
        self._peer_ids: list[str] = []
        _PEERS.set_function(lambda: len(self._peer_ids))
        _PEERS_RUNNING.set_function(lambda: sum(replica.remote_running for replica in self._addresses))

    def apply(self, table: RouteTable, backends: Iterable[Backend]) -> None:
        self._backends = list(backends)
        self._replicas = {
            (backend.name, replica.name): (replica, backend)
            for backend in self._backends
            for replica in backend.replicas.values()
        }
        self._addresses = {replica: address for address, (replica, _) in self._replicas.items()}
        self._share_out_replicas()
        wanted = {(url, table.admin_key) for url in table.peers} if table.admin_key else set()
        for peer in self._subscriptions.keys() - wanted:
            self._subscriptions.pop(peer).cancel()
        for peer in wanted - self._subscriptions.keys():
            self._subscriptions[peer] = asyncio.create_task(self._subscribe(*peer))

    def publish(self, replica: Replica, prefix_keys: Sequence[int]) -> None:
        for outbox in self._outboxes:
            outbox.changed.add(replica)
            if prefix_keys:
                outbox.prompts.append((replica, prefix_keys))
            outbox.filled.set()

    async def feed(self, send: Callable[[bytes], Awaitable[None]]) -> None:
        """Sends one subscriber this gateway's id and then its hints, until cancelled."""
        outbox = _Outbox(self._addresses)
        self._outboxes.append(outbox)
        try:
            await send(self._id.encode())
            for replica, address in self._addresses.items():
                if snapshot := replica.index.snapshot():
                    await send(msgpack.encode(Hint(indexes=[(address, snapshot)])))
                    await asyncio.sleep(0)
            while True:
                await send(msgpack.encode(self._drain(outbox)))
                await asyncio.sleep(BATCH_SECONDS)
                await outbox.filled.wait()
        finally:
            self._outboxes.remove(outbox)

    def _drain(self, outbox: _Outbox) -> Hint:
        listed = self._addresses
        loads = [(listed[each], each.running, each.own_prefill) for each in outbox.changed if each in listed]
        prompts = [(listed[replica], keys) for replica, keys in outbox.prompts if replica in listed]
        outbox.changed.clear()
        outbox.prompts.clear()
        outbox.filled.clear()
        return Hint(loads, prompts)

    async def _subscribe(self, url: str, admin_key: str) -> None:
        last_problem = None
        while True:
            try:
                async with connect(
                    url.rstrip("/").replace("http", "ws", 1) + PATH,
                    additional_headers={"authorization": f"Bearer {admin_key}"},
                    proxy=None,
                    compression=None,
                    max_size=MAX_MESSAGE_BYTES,
                    ping_interval=PING_SECONDS,
                    ping_timeout=PING_SECONDS,
                    close_timeout=0,
                ) as connection:
                    if (peer_id := await connection.recv(decode=True)) == self._id:
                        return
                    last_problem = None
                    await self._follow(connection, peer_id)
            except (OSError, WebSocketException, DecodeError, ValueError) as error:
                if (problem := type(error).__name__) != last_problem:
                    log.info("no hints from a peer", extra={"peer": url, "why": problem})
                last_problem = problem
            await asyncio.sleep(RECONNECT_SECONDS)

    async def _follow(self, connection: ClientConnection, peer_id: str) -> None:
        loads: dict[Replica, tuple[int, int]] = {}
        self._peer_ids.append(peer_id)
        self._share_out_replicas()
        try:
            while True:
                self._take(_decode(await connection.recv(decode=False)), loads)
        finally:
            for replica, (running, prefill) in loads.items():
                replica.add_remote_load(-running, -prefill)
            self._peer_ids.remove(peer_id)
            self._share_out_replicas()

    def _take(self, hint: Hint, loads: dict[Replica, tuple[int, int]]) -> None:
        """`loads` holds what this peer said last."""
        known = self._replicas
        for address, snapshot in hint.indexes:
            if address in known:
                known[address][0].index.restore(snapshot)
        for address, keys in hint.prompts:
            if address in known:
                known[address][0].index.add(keys)
        changed = [(*known[address], load) for address, *load in hint.loads if address in known]
        for replica, _, (running, prefill) in changed:
            ran, prefilled = loads.get(replica, (0, 0))
            replica.add_remote_load(running - ran, prefill - prefilled)
            loads[replica] = running, prefill
        for replica, backend, _ in changed:
            backend.placement.reconsider(replica)
        for replica in [replica for replica in loads if replica.retired]:
            del loads[replica]

    def _share_out_replicas(self) -> None:
        ids = sorted({self._id, *self._peer_ids})
        own_share = ids.index(self._id)
        for backend in self._backends:
            for position, replica in enumerate(backend.replicas.values()):
                replica.in_foreign_share = position % len(ids) != own_share
