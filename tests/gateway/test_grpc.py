"""What is particular to `grpc://` replicas. The conformance suite covers the rest."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from lockgate.engine.grpc import GrpcTransport
from lockgate.engine.transport import EngineCall, EngineRequest
from lockgate.errors import EngineSilent, EngineUnreachable
from lockgate.table import Limits
from tests.support.gateway import backend, sse
from tests.support.models import SMOL, model_folder
from tests.support.processes import free_port
from tests.support.scripted_engine import Gate, Stall
from tests.support.scripted_engine.grpc_front import GrpcScriptedEngine
from tests.support.waiting import eventually, wait_until


@pytest.fixture
def new_grpc():
    with ExitStack() as stack:
        yield lambda **options: stack.enter_context(GrpcScriptedEngine(model_folder(SMOL), **options))


def long_call(rid):
    return EngineCall([EngineRequest(rid, [30], {"max_new_tokens": 1000})])


@pytest.mark.parametrize("incremental", [True, False])
def test_both_transports_carry_the_same_request_and_give_the_same_answer(gateway, new_engine, new_grpc, incremental):
    options = {
        "temperature": 0,
        "top_p": 0.5,
        "top_k": -1,
        "min_p": 0.1,
        "seed": -7,
        "n": 2,
        "cache_salt": "s",
        "frequency_penalty": -1,
        "presence_penalty": 0.5,
        "repetition_penalty": 1.1,
        "ignore_eos": True,
        "logit_bias": {"0": -5, "30": 0},
        "stop_token_ids": [0, 9],
        "min_tokens": 2,
        "echo": True,
        "logprobs": 2,
    }
    seen = []
    for engine in (new_engine(incremental=incremental), new_grpc(incremental=incremental)):
        gateway.serve(backend(engine))
        engine.always(cached_tokens=1)
        answer = gateway.complete("Once upon", max_tokens=3, **options).raise_for_status().json()
        seen.append((engine.requests[0] | {"rid": None}, answer["choices"], answer["usage"]))
    assert seen[0] == seen[1]


def test_scoring_is_refused_by_name(gateway, new_grpc):
    gateway.serve(backend(new_grpc()))
    error = gateway.post("/v1/score", items="a", label_token_ids=[5]).json()["error"]
    assert (error["param"], "gRPC" in error["message"]) == ("label_token_ids", True)


def test_a_stop_string_aborts_one_candidate_and_the_other_goes_on(gateway, new_grpc):
    gateway.serve(backend(engine := new_grpc()))
    gate = Gate(after=1)
    engine.answer("Stop and more", "One two three", gate=gate)
    with ThreadPoolExecutor() as pool:
        pending = pool.submit(gateway.complete, n=2, stop="Stop")
        wait_until(lambda: engine.aborts, interval=0.002)
        gate.release()
    assert [choice["text"] for choice in pending.result().json()["choices"]] == ["", "One two three"]
    assert engine.aborts == engine.requests[0]["rid"][:1]


def test_a_stream_goes_on_elsewhere_when_its_engine_dies(gateway, new_grpc):
    engines = [new_grpc(), new_grpc()]
    engines[0].share_script(engines[1])
    engines[0].answer(fault=Stall(after=2))
    gateway.serve(backend(*engines))

    body = {"model": "m", "prompt": "Once", "max_tokens": 6, "stream": True}
    with gateway.http.stream("POST", "/v1/completions", json=body) as response:
        next(engine for engine in engines if engine.requests).stop()
        response.read()

    *chunks, done = sse(response)
    model = engines[0].model
    assert "".join(chunk["choices"][0]["text"] for chunk in chunks) == model.expected_text(model.encode("Once"), 6)
    assert done == "[DONE]"


def test_an_engine_that_is_down_or_draining_is_out_until_it_is_back(gateway, new_grpc):
    down, draining = new_grpc(), new_grpc()
    down.stop()
    draining.ready = False
    gateway.serve(backend(down, draining))

    def states():
        return [replica["state"] for replica in gateway.state()["replicas"].values()]

    assert states() == ["failed", "failed"]
    down.start()
    draining.ready = True
    wait_until(lambda: states() == ["ready", "ready"], interval=0.01)


async def test_a_request_that_never_arrived_is_not_blamed_for_a_death():
    transport = GrpcTransport(f"127.0.0.1:{free_port()}")
    stream = await transport.generate(long_call("a"), Limits())
    with pytest.raises(EngineUnreachable):
        await read(stream)
    stream.close([0])
    await transport.close()


async def test_an_http_port_is_named_as_one_that_takes_no_grpc(new_engine):
    transport = GrpcTransport(f"127.0.0.1:{new_engine().port}")
    with pytest.raises(EngineUnreachable, match="does not accept gRPC"):
        await transport.describe()
    await transport.close()


async def read(stream):
    frames = []
    await stream.feed(lambda arrived: frames.extend(arrived) or True)
    return frames


async def test_an_unread_stream_waits_alone_and_a_silent_one_fails(new_grpc, monkeypatch):
    monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{free_port()}")
    monkeypatch.setenv("no_proxy", "")
    engine = new_grpc()
    transport = GrpcTransport(f"127.0.0.1:{engine.port}")
    unread = await transport.generate(long_call("a"), Limits())
    await eventually(lambda: unread.inbox.paused)

    engine.answer(fault=Stall(after=1))
    stalled = await transport.generate(long_call("b"), Limits(stall_seconds=0.02))
    assert len(await read(stalled)) == 1
    with pytest.raises(EngineSilent):
        await read(stalled)

    frames = []
    while len(frames) < 1000:
        frames += await asyncio.wait_for(read(unread), 30)
    assert [frame.meta_info.completion_tokens for frame in frames] == list(range(1, 1001))
    unread.close([0])
    stalled.close([0])
    await eventually(lambda: not engine.open_streams)
    await transport.close()


def test_a_frozen_scheduler_behind_a_live_server_is_noticed_and_its_stream_moves(gateway, new_grpc):
    def states():
        return [replica["state"] for replica in gateway.state()["replicas"].values()]

    frozen, sound = new_grpc(), new_grpc()
    entry = backend(frozen, sound)
    gateway.serve(entry | {"replicas": entry["replicas"][:1]})
    frozen.answer(gate=(gate := Gate(after=1)))
    with ThreadPoolExecutor() as pool:
        pending = pool.submit(gateway.complete, stream=True)
        wait_until(lambda: gate.arrivals)
        gateway.serve(entry)
        frozen.freeze_scheduler()
        wait_until(lambda: states() == ["failed", "ready"], timeout=45)
    assert sse(pending.result())[-1] == "[DONE]"
    frozen.thaw_scheduler()
    wait_until(lambda: states() == ["ready", "ready"])
