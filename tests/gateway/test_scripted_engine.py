"""The gateway's tests are only as good as the scripted engine's likeness to SGLang."""

import json
import sys
from collections import defaultdict

import httpx
import pytest

from tests.support.models import SMOL
from tests.support.processes import Process, free_port
from tests.support.recordings import events_in, recording
from tests.support.scripted_engine import Abort, Cut, Gate, ScriptedEngine, Stall, load_model
from tests.support.waiting import wait_until

# The rest of meta_info is timing and bookkeeping.
COMPARED = ("finish_reason", "prompt_tokens", "completion_tokens", "output_token_logprobs_length")


@pytest.fixture(scope="module")
def http():
    with httpx.Client(timeout=30) as client:
        yield client


def generation(rid="job", prompt=(1, 2, 3), tokens=8, **params):
    sampling = {"max_new_tokens": tokens, **params}
    return {"rid": rid, "input_ids": list(prompt), "stream": True, "sampling_params": sampling}


def essentials(body):
    """For each candidate, what its events say apart from times and the values of log probabilities."""
    candidates = defaultdict(list)
    for event in events_in(body):
        meta = event.pop("meta_info")
        event |= {key: meta[key] for key in COMPARED if key in meta}
        for side in ("input", "output"):
            event[side] = [(value is None, token) for value, token, _ in meta.get(f"{side}_token_logprobs", ())]
            event[f"{side}_top"] = [top and len(top) for top in meta.get(f"{side}_top_logprobs", ())]
        candidates[event.get("index")].append(event)
    return dict(candidates)


def replay(http, engine, recorded):
    response = http.request(
        recorded.request["method"], engine.url + recorded.request["path"], json=recorded.request["body"]
    )
    assert response.status_code == recorded.status
    return response


@pytest.mark.parametrize(
    "name",
    [
        *(f"cumulative/{case}" for case in ("input_ids", "eos", "multibyte", "logprobs", "max_new_tokens_0")),
        *(f"incremental/{case}" for case in ("input_ids", "eos", "multibyte", "logprobs", "batch", "stop_token")),
        "cumulative/invalid_json_schema",
        "incremental/abort",
        "incremental/queue_full",
    ],
)
def test_it_sends_the_events_that_sglang_sent(http, name):
    recorded, incremental = recording(name), name.startswith("incremental")
    expected = essentials(recorded.body)
    candidates = [expected[index] for index in sorted(expected)]
    ids = [
        [token for event in (events if incremental else events[-1:]) for token in event["output_ids"]]
        for events in candidates
    ]
    reason, fault = candidates[0][-1]["finish_reason"], None
    if reason["type"] == "abort":
        fault = Abort(len(candidates[0]) - 1, reason["status_code"], reason["message"])

    with ScriptedEngine(incremental=incremental) as engine:
        engine.answer(*ids, fault=fault)
        body = replay(http, engine, recorded).content

    assert essentials(body) == expected
    assert body.endswith(b"\n\ndata: [DONE]\n\n")
    assert events_in(body)[-1]["meta_info"].keys() <= events_in(recorded.body)[-1]["meta_info"].keys() | {
        "response_sent_to_client_ts"
    }


@pytest.mark.parametrize("name", ["bad_top_p", "prompt_plus_new_too_long"])
def test_a_bad_value_is_an_error_event_inside_http_200(http, name):
    recorded = recording(f"cumulative/{name}")
    with ScriptedEngine() as engine:
        [event] = events_in(replay(http, engine, recorded).content)
    assert event["error"] | {"message": ""} == events_in(recorded.body)[0]["error"] | {"message": ""}


def test_an_unknown_sampling_key_is_an_http_error(http):
    recorded = recording("cumulative/bad_unknown_sampling_key")
    with ScriptedEngine() as engine:
        assert json.loads(recorded.body)["error"].startswith(replay(http, engine, recorded).json()["error"])


def test_an_abort_that_comes_first_ends_the_request_that_follows(http):
    recorded = recording("cumulative/abort_before_arrival")
    with ScriptedEngine(incremental=False) as engine:
        http.post(f"{engine.url}/abort_request", json={"rid": recorded.request["body"]["rid"]})
        assert essentials(replay(http, engine, recorded).content) == essentials(recorded.body)


def test_its_reports_invent_no_field(http):
    model_info, loads = recording("cumulative/get_model_info"), recording("cumulative/get_v1_loads")
    with ScriptedEngine() as engine:
        assert replay(http, engine, model_info).json().items() <= json.loads(model_info.body).items()
        assert replay(http, engine, loads).json()["loads"][0].keys() <= json.loads(loads.body)["loads"][0].keys()


@pytest.mark.parametrize("name", ["named", "batch", "out_of_range"])
def test_it_runs_a_request_on_the_rank_that_is_named(http, name):
    def ranks_or_error(body):
        return [event.get("error") or event["meta_info"]["dp_rank"] for event in events_in(body)]

    recorded = recording(f"ranks/{name}")
    with ScriptedEngine(ranks=2) as engine:
        assert ranks_or_error(replay(http, engine, recorded).content) == ranks_or_error(recorded.body)


def test_it_reports_the_load_of_each_rank(http):
    recorded = recording("ranks/get_v1_loads")
    with ScriptedEngine(ranks=2) as engine:
        loads = replay(http, engine, recorded).json()["loads"]
    assert [load["dp_rank"] for load in loads] == [load["dp_rank"] for load in json.loads(recorded.body)["loads"]]


def test_its_load_follows_its_jobs_and_goes_stale_when_its_scheduler_is_frozen(http):
    def load():
        return http.get(f"{engine.url}/v1/loads").json()["loads"][0]

    with ScriptedEngine(cache_tokens=100) as engine:
        engine.answer(gate=(gate := Gate(after=2)))
        with http.stream("POST", f"{engine.url}/generate", json=generation()) as response:
            wait_until(lambda: gate.arrivals)
            assert load().items() >= {"num_running_reqs": 1, "num_used_tokens": 5, "token_usage": 0.05}.items()

            engine.freeze_scheduler()
            frozen = load()
            gate.release()
            with pytest.raises(httpx.ReadTimeout):
                http.get(f"{engine.url}/server_info", timeout=0.1)
            assert http.get(f"{engine.url}/ready").status_code == 200
            assert load() == frozen and engine.open_streams == 1

            engine.thaw_scheduler()
            assert len(events_in(response.read())) == 8
        assert load()["timestamp"] > frozen["timestamp"] and load()["decode_moments"][0] == 7

        engine.load = {"num_waiting_uncached_tokens": 60_000}
        assert load()["num_waiting_uncached_tokens"] == 60_000


def test_another_replica_continues_an_unscripted_answer_exactly(http):
    with ScriptedEngine() as first, ScriptedEngine(incremental=False) as second:
        begun = events_in(http.post(f"{first.url}/generate", json=generation(tokens=5, stream_interval=3)).content)
        prompt = [1, 2, 3, *(token for event in begun for token in event["output_ids"])]
        rest = events_in(http.post(f"{second.url}/generate", json=generation(prompt=prompt, tokens=4)).content)

    assert [len(event["output_ids"]) for event in begun] == [1, 3, 1]
    assert "".join(event["text"] for event in [*begun, rest[-1]]) == load_model(SMOL).expected_text([1, 2, 3], 9)


def test_an_abort_matches_by_prefix_and_opens_a_gate(http):
    with ScriptedEngine() as engine:
        engine.answer(gate=(gate := Gate(after=2)))
        with http.stream("POST", f"{engine.url}/generate", json=generation("job-10")) as response:
            wait_until(lambda: gate.arrivals)
            http.post(f"{engine.url}/abort_request", json={"rid": "job-1"})
            assert events_in(response.read())[-1]["meta_info"]["finish_reason"]["type"] == "abort"


def test_probes_take_no_script_and_leave_no_record(http):
    with ScriptedEngine() as engine:
        engine.answer(fault=Cut(after=1))
        assert len(events_in(http.post(f"{engine.url}/generate", json=generation("probe-1", tokens=1)).content)) == 1
        with pytest.raises(httpx.RemoteProtocolError):
            http.post(f"{engine.url}/generate", json=generation())
        assert [request["rid"] for request in engine.requests] == ["job"]


def test_a_client_that_leaves_ends_a_stalled_stream(http):
    with ScriptedEngine() as engine:
        engine.answer(fault=Stall())
        with http.stream("POST", f"{engine.url}/generate", json=generation()):
            assert engine.open_streams == 1
        wait_until(lambda: engine.open_streams == 0)
        assert engine.disconnects == 1


def test_as_a_process_it_drains_on_sigterm(http):
    url = f"http://127.0.0.1:{(port := free_port())}"
    command = ["serve", f"--model-path={SMOL}", "--port", port, "--tp-size", 2, "--api-key", "key"]
    with Process(
        sys.executable, "-m", "tests.support.scripted_engine", *command, env={"SCRIPTED_PACE": "0.05"}
    ) as engine:
        engine.wait_for_http(f"{url}/ready")
        assert http.get(f"{url}/server_info").status_code == 401
        with http.stream(
            "POST", f"{url}/generate", json=generation(), headers={"Authorization": "Bearer key"}
        ) as response:
            engine.send()
            assert events_in(response.read())[-1]["meta_info"]["finish_reason"]["type"] == "length"
        assert engine.wait() == 0
