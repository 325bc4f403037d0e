"""Gateways recognise a conversation by its prefix, whichever of them its turns go through."""

from itertools import count, cycle

from tests.support.gateway import Gateway, backend
from tests.support.waiting import wait_until


def test_two_gateways_learn_one_working_set_and_give_up_the_room_of_conversations_that_go_quiet(gateway, new_engine):
    entry, turns = backend(new_engine(context_length=32_768, cache_tokens=50_000), name="agents"), count()
    with Gateway() as peer:
        both, route = (gateway, peer), cycle([gateway, peer, peer])
        for each in both:
            each.serve(entry, peers=[gateway.admin_url, peer.admin_url])
        wait_until(lambda: [each.metric("lockgate_connected_peers") for each in both] == [1, 1])

        def residents():
            return [each.metric("lockgate_working_set_conversations", backend="agents") for each in both]

        def talk():
            for conversation in (1, 2):
                prompt = [conversation] * (3000 + 10 * next(turns))
                next(route).complete(prompt, model="agents", max_tokens=1).raise_for_status()
            return residents() == [2, 2]

        wait_until(talk, interval=0)
        needs = [each.metric("lockgate_replicas_needed", backend="agents") for each in both]
        assert 0 < sum(needs) < 1
        wait_until(lambda: residents() == [0, 0], timeout=60)
