"""`/generate` as reinforcement-learning trainers use it, where that needs a GPU or a fault to see."""

import pytest

from tests.support.gateway import backend, sse
from tests.support.models import GRANITE, SMOL, model_folder
from tests.support.scripted_engine import Abort, Cut, Rewrite
from tests.support.scripted_engine.grpc_front import GrpcScriptedEngine

EXPERTS = "AAAAAAEAAAACAAAA"


def terminal_has(**fields):
    return Rewrite(lambda events: events[-1]["meta_info"].update(fields))


def test_the_models_own_sampling_defaults_do_not_apply(gateway, new_engine, tmp_path):
    for file in model_folder(SMOL).glob("*.json"):
        (tmp_path / file.name).write_bytes(file.read_bytes())
    (tmp_path / "generation_config.json").write_text('{"temperature": 0.6, "top_k": 20, "top_p": 0.9}')
    gateway.serve(backend(engine := new_engine(), tokenizer=str(tmp_path)))

    gateway.post("/generate", text="Hi", sampling_params={"temperature": 1}).raise_for_status()

    assert engine.requests[0]["sampling_params"].keys() == {"temperature", "max_new_tokens", "stream_interval"}


def test_each_prompt_may_have_its_own_sampling_params(gateway, engine):
    engine.always("One two three")
    params = [{"max_new_tokens": 1, "temperature": 0.5}, {"stop": "thr", "sampling_seed": 7}, {"regex": ".*"}]

    results = gateway.post("/generate", text=["a", "b", "c"], sampling_params=params, rid="r").json()

    assert [result["text"] for result in results] == ["One", "One two ", "One two three"]
    assert [result["meta_info"]["id"] for result in results] == ["r_0", "r_1", "r_2"]
    (request,) = engine.requests
    own = [
        (each.get("temperature"), each.get("sampling_seed"), each.get("regex")) for each in request["sampling_params"]
    ]
    assert own == [(0.5, None, None), (None, 7, None), (None, None, ".*")]
    assert not any(rid.startswith("r_") for rid in request["rid"])


@pytest.mark.parametrize(
    ("body", "param"),
    [
        ({"sampling_params": [{}]}, "sampling_params"),
        ({"sampling_params": [{"n": 2}, {}]}, "sampling_params.n"),
        ({"sampling_params": [{}, {"stop_token_ids": [10**7]}]}, "stop_token_ids"),
        ({"sampling_params": {"beam_width": 4}}, "sampling_params.beam_width"),
        ({"return_logprob": True, "top_logprobs_num": [1, 2]}, "top_logprobs_num"),
        ({"return_logprob": True, "token_ids_logprob": [10**7]}, "token_ids_logprob"),
        ({"return_logprob": True, "logprob_start_len": 3}, "logprob_start_len"),
        ({"return_routed_experts": True, "routed_experts_start_len": 3}, "routed_experts_start_len"),
        ({"require_reasoning": True, "sampling_params": {"regex": "a"}}, "require_reasoning"),
        ({"return_sampling_mask": True}, "return_sampling_mask"),
    ],
)
def test_what_cannot_be_done_is_refused_by_name(gateway, thinker, body, param):
    assert gateway.post("/generate", input_ids=[[5, 6], [7, 8]], **body).json()["error"]["param"] == param
    assert not thinker.requests


def test_routed_experts_reach_the_client_on_every_route(gateway, engine):
    engine.always("One two", fault=terminal_has(routed_experts=EXPERTS, spec_verify_ct=2))
    asked = {"return_routed_experts": True, "routed_experts_start_len": 1}

    meta = gateway.post("/generate", input_ids=[5, 6], **asked).json()["meta_info"]
    assert (meta["routed_experts"], meta["spec_verify_ct"]) == (EXPERTS, 2)
    assert engine.requests[0].items() >= asked.items()
    assert gateway.chat(**asked).json()["sglext"] == {"routed_experts": EXPERTS}
    assert sse(gateway.complete(stream=True, **asked))[-2]["sglext"] == {"routed_experts": EXPERTS}


def test_with_routed_experts_the_engine_comes_to_a_stop_string_by_itself(gateway, new_engine):
    gateway.serve(backend(engine := new_engine()))
    stopped = terminal_has(routed_experts=EXPERTS, finish_reason={"type": "stop", "matched": "tw"})
    engine.always("One two", fault=stopped)
    params = {"stop": "tw", "no_stop_trim": True, "max_new_tokens": 2}

    result = gateway.post("/generate", text="Hi", sampling_params=params, return_routed_experts=True).json()

    assert engine.requests[0]["sampling_params"]["stop"] == ["tw"]
    assert (result["text"], result["meta_info"]["routed_experts"]) == ("One tw", EXPERTS)


def test_an_engine_that_records_no_experts_gives_no_answer_without_them(gateway, engine):
    error = gateway.post("/generate", text="Hi", return_routed_experts=True).json()["error"]
    assert error["param"] == "return_routed_experts" and "--enable-return-routed-experts" in error["message"]


def test_the_versions_of_the_weights_cover_the_whole_output(gateway, engine):
    def versions(**params):
        meta = gateway.post("/generate", text="Hi", sampling_params=params).json()["meta_info"]
        return meta["weight_version"], [tuple(span.values()) for span in meta["weight_versions"]]

    spans = [{"version": "1", "start": 0, "end": 2}, {"version": "2", "start": 2, "end": 4}]
    engine.answer("One two three", fault=terminal_has(weight_version="2", weight_versions=spans))
    assert versions() == ("2", [("1", 0, 2), ("2", 2, 4)])
    engine.answer("One two three four five six seven eight", pace=0.002)
    assert versions(stop="two") == ("default", [("default", 0, 2)])


def test_a_rollout_that_moves_to_another_replica_keeps_its_places(gateway, new_engine):
    first, second = new_engine(), new_engine()
    first.share_script(second)
    gateway.serve(backend(first, second))
    first.answer(fault=Cut(after=2), pace=0.01)
    first.answer(fault=terminal_has(routed_experts=EXPERTS))
    body = {"input_ids": [5, 6, 7], "sampling_params": {"max_new_tokens": 6}, "return_logprob": True}

    *_, last, _ = sse(
        gateway.post("/generate", stream=True, return_routed_experts=True, routed_experts_start_len=-1, **body)
    )

    requests = sorted(first.requests + second.requests, key=lambda request: len(request["input_ids"]))
    assert [request["routed_experts_start_len"] for request in requests] == [-1, 2]
    assert last["meta_info"]["weight_versions"] == [{"version": "default", "start": 0, "end": 6}]
    assert [entry[1] for entry in last["meta_info"]["output_token_logprobs"]] == last["output_ids"]


def test_a_batch_in_lots_is_not_taken_for_an_answer_that_continues(gateway, new_engine):
    gateway.serve(backend(engine := new_engine(), maxRunningPerReplica=1))
    engine.always("One two", fault=terminal_has(routed_experts=EXPERTS))

    response = gateway.post(
        "/generate", input_ids=[[5, 6], [7, 8, 9]], return_routed_experts=True, routed_experts_start_len=-1
    )

    assert response.status_code == 200
    assert [result["meta_info"]["routed_experts"] for result in response.json()] == [EXPERTS, EXPERTS]
    assert [request["routed_experts_start_len"] for request in engine.requests] == [-1, -1]


def test_an_abort_is_an_error_and_no_partial_rollout(gateway, engine):
    engine.always("One two three", fault=Abort(after=2))
    assert gateway.post("/generate", text="Hi", return_logprob=True).status_code == 502


def test_what_grpc_cannot_carry_is_refused_by_name(gateway):
    with GrpcScriptedEngine(model_folder(GRANITE)) as engine:
        gateway.serve(backend(engine))
        for param, body in {
            "return_routed_experts": {"return_routed_experts": True},
            "token_ids_logprob": {"return_logprob": True, "token_ids_logprob": [5]},
            "stop_regex": {"sampling_params": {"stop_regex": "a"}},
        }.items():
            error = gateway.post("/generate", text="Hi", **body).json()["error"]
            assert error["param"] == param and "gRPC" in error["message"]
        assert gateway.post("/generate", text="Hi", sampling_params={"max_new_tokens": 2}).status_code == 200
