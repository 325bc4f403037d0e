"""Both ends of our gRPC, the gateway's and the scripted engine's, against what the real server sent."""

import json
import subprocess
import sys

import pytest
from pydantic import ValidationError

from lockgate.engine.grpc_messages import generate_request, read_item
from lockgate.engine.transport import EngineCall, EngineRequest
from lockgate.engine.validator import Validator
from lockgate.errors import BadRequest, EngineInterrupted
from lockgate.table import BackendRoute
from tests.support.processes import ROOT, run
from tests.support.scripted_engine.grpc_wire import decode, encode, read_request, write_item

RECORDED = json.loads((ROOT / "tests/recordings/grpc.json").read_text())


def recorded(name):
    body = read_request(bytes.fromhex(RECORDED[name]["request"]))
    requests = list(map(EngineRequest, body["rid"], body["input_ids"], body["sampling_params"]))
    call = EngineCall(requests, body.get("top_logprobs_num"), body.get("logprob_start_len"), body["cache_salt"])
    return call, [bytes.fromhex(item) for item in RECORDED[name]["items"]]


def judged(name, drop=None):
    call, items = recorded(name)
    validator = Validator(call, vocab_size=49152, incremental=False, blame="json_schema")
    if drop is not None:
        validator.drop(drop)
    (delta,) = validator.check([read_item(item, call) for item in items])
    validator.end()
    return delta


@pytest.mark.parametrize("name", RECORDED)
def test_requests_are_the_bytes_that_the_real_server_took(name):
    assert generate_request(recorded(name)[0]).hex() == RECORDED[name]["request"]


def test_the_generated_code_is_that_of_the_proto_file(tmp_path):
    run(ROOT / "scripts/protos", tmp_path)
    for name in ("lockgate/engine/sglang_pb2.py", "lockgate/engine/sglang_pb2.pyi"):
        assert (ROOT / "gateway" / name).read_text() == (tmp_path / name).read_text(), "run scripts/protos"


def test_good_endings():
    assert (judged("length").ids, judged("length").finish) == ([7042, 30, 7042], "length")
    assert (judged("eos").ids, judged("eos").finish) == ([2], "stop")


def test_log_probabilities_of_prompt_and_output():
    delta = judged("logprobs")
    assert [(each.id, round(each.logprob, 2)) for each in delta.scores] == [(7042, -0.76), (30, -0.62)]
    assert [len(each.alternatives) for each in delta.prompt_scores] == [0, 2, 2, 2, 2]


@pytest.mark.parametrize(
    ("name", "words"), [("invalid_json_schema", "there is no type nonsense"), ("bad_top_p", "check `json_schema`")]
)
def test_a_rejection_under_status_ok_is_a_400(name, words):
    assert RECORDED[name]["status"] == "OK"
    with pytest.raises(BadRequest, match=words):
        judged(name)


def test_an_abort_fails_the_generation_unless_the_gateway_asked_for_it():
    with pytest.raises(EngineInterrupted):
        judged("abort_one_of_two")
    assert len(judged("abort_one_of_two", drop=0).ids) == 6


@pytest.mark.parametrize("name", RECORDED)
def test_the_scripted_engine_writes_items_as_the_real_server_does(name):
    call, items = recorded(name)
    for item in items:
        frame, fields = read_item(item, call), decode(item)
        meta = {key: getattr(frame.meta_info, key) for key in frame.meta_info.__struct_fields__}
        if fields[2]:
            meta["finish_reason"]["message"] = decode(decode(fields[2][0])[1][0])[1][0].decode()
            assert write_item({"meta_info": meta, "index": frame.index}) == item
            continue
        for side in ("input", "output"):
            own, tops = meta[f"{side}_token_logprobs"], meta[f"{side}_top_logprobs"]
            meta[f"{side}_token_logprobs"] = own and [[*entry, None] for entry in own]
            meta[f"{side}_top_logprobs"] = [[[*entry, None] for entry in row] or None for row in tops or ()]
        if reason := meta["finish_reason"]:
            reason |= {"matched": frame.output_ids[-1], "length": len(frame.output_ids)}
        real = decode(fields[1][0])
        event = {"text": b"".join(real[1]).decode(), "output_ids": frame.output_ids, "index": frame.index}
        # It leaves out the latency and the spans of weight versions.
        real[2] = {number: values for number, values in decode(real[2][0]).items() if number not in (12, 17)}
        assert write_item(event | {"meta_info": meta | {"weight_version": "default"}}) == encode(
            {1: dict(sorted(real.items()))}
        )


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"engineKey": "secret"}, "engineKey"),
        ({"adapters": ["a"]}, "adapters"),
        *[({"task": task}, f"task: {task}") for task in ("embed", "rerank", "classify")],
    ],
)
def test_what_the_grpc_server_cannot_do_is_refused_by_name(fields, named):
    BackendRoute(name="m", replicas=["http://127.0.0.1:1"], **fields)
    with pytest.raises(ValidationError, match=f"gRPC server does not support .*{named}"):
        BackendRoute(name="m", replicas=["grpc://127.0.0.1:1"], **fields)


def test_a_gateway_without_grpc_backends_does_not_load_grpc():
    script = "import sys, lockgate.server.serve; sys.exit('pycurl' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
