"""What the gateway makes of an engine's data-parallel ranks."""

import json

import pytest

from lockgate.engine.info import read_info
from lockgate.engine.status import read_status
from tests.support.recordings import recording


@pytest.mark.parametrize(
    ("server", "model", "expected"),
    [
        ({"dp_size": 2, "attn_dp_size": 1}, {}, (2, 1000, 8)),
        ({"dp_size": 1, "attn_dp_size": 2}, {}, (2, 1000, 8)),
        ({"dp_size": 1, "attn_dp_size": 2, "elastic_ep_backend": "mooncake"}, {}, (1, 2000, 16)),
        ({"dp_size": 2}, {"is_generation": False}, (1, 2000, 16)),
    ],
)
def test_ranks_that_cannot_be_named_count_as_one_large_rank(server, model, expected):
    sizes = {"max_req_input_len": 500, "max_total_num_tokens": 1000}
    states = {"internal_states": [{"effective_max_running_requests_per_dp": 8}] * 2}
    info = read_info(json.dumps(server | sizes | states).encode(), json.dumps(model | {"model_path": "m"}).encode())
    assert (info.ranks, info.cache_tokens, info.max_running) == expected


def test_a_port_of_the_rust_server_has_one_ranks_memory():
    server = {"frontend": "rust", "dp_size": 2, "max_req_input_len": 500, "max_total_num_tokens": 1000}
    info = read_info(json.dumps(server).encode(), b'{"model_path": "m"}')
    assert (info.ranks, info.cache_tokens) == (1, 1000)


def test_a_report_is_split_by_the_numbers_of_its_ranks_whatever_their_order():
    report = json.loads(recording("ranks/get_v1_loads").body)
    report["loads"][0]["num_running_reqs"] = 3
    report["loads"][1]["num_running_reqs"] = 4
    report["loads"].reverse()
    status = read_status(json.dumps(report).encode())
    assert (status.running, status.by_rank[0].running, status.by_rank[1].running) == (7, 3, 4)
