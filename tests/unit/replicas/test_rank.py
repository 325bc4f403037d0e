"""A replica's ranks, and the part of its reports that each is given."""

import json
from unittest.mock import Mock

from lockgate.engine.status import read_status
from lockgate.replicas.replica import Problem, Replica
from tests.support.replicas import replicas


def report(*running):
    loads = [{"timestamp": 0, "dp_rank": rank, "num_running_reqs": count} for rank, count in enumerate(running)]
    return read_status(json.dumps({"loads": loads}).encode())


def contents(ranks):
    return Mock(info=Mock(ranks=ranks, cache_tokens=1000))


def candidates(replica):
    return [rank.load.total.candidates for rank in replica.ranks]


def test_a_report_from_before_the_examination_is_split_once_the_ranks_are_known():
    replica = Replica("r", transport=None)
    replica.take_status(report(2, 5), last_reported=0)
    replica.mark_ready(contents(ranks=2))
    assert candidates(replica) == [2, 5]


def test_ranks_that_cannot_be_named_share_one_load():
    (replica,) = replicas(1)
    replica.take_status(report(2, 5), last_reported=0)
    assert candidates(replica) == [7]


def test_an_engine_that_comes_back_with_fewer_ranks_has_only_those_and_an_empty_cache():
    (replica,) = replicas(1, ranks_each=4)
    replica.ranks[1].cache.add([7])
    replica.mark_failed(Problem("Unreachable", "It is restarting."))
    replica.mark_ready(contents(ranks=2))
    assert [(rank.name, rank.cache.snapshot()) for rank in replica.ranks] == [("r0", []), ("r0#1", [])]
