"""What a gateway tells its peers."""

import asyncio

from msgspec import msgpack

from lockgate.replicas.load import Share
from lockgate.scheduling.hints import Hint, HintFeed
from tests.support.replicas import ranks


async def test_a_replica_that_is_listed_anew_is_said_to_have_none_of_its_old_load():
    """A peer that missed the table without it would otherwise count that load for as long as this gateway is idle."""
    (before,), (after,) = ranks(1), ranks(1)
    feed, sent = HintFeed(), asyncio.Queue()
    before.load.add_own(5, 0, 0)
    feed.set_addresses({before: ("m", "r0")})
    feeding = asyncio.create_task(feed.feed(sent.put))

    async def next_share():
        return msgpack.decode(await asyncio.wait_for(sent.get(), 30), type=Hint).shares[0][1]

    await sent.get()
    assert await next_share() == Share(candidates=5)
    feed.set_addresses({after: ("m", "r0")})
    assert await next_share() == Share()
    feeding.cancel()
