"""Past a limit, requests are refused quickly, and one client cannot hold up another."""

import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import psutil
import pytest

from tests.support.dialects.result import http_request
from tests.support.gateway import backend
from tests.support.scripted_engine import Gate
from tests.support.waiting import wait_until


def connect(gateway, receive_buffer=None):
    client = socket.socket()
    if receive_buffer:
        client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, receive_buffer)
    client.settimeout(30)
    client.connect(("127.0.0.1", gateway.port))
    return client


def read_to_end(client):
    data = b""
    with suppress(ConnectionResetError):
        while more := client.recv(2**20):
            data += more
    return data


def test_a_full_queue_refuses_and_what_was_queued_is_served(gateway, engine):
    gateway.serve(backend(engine, maxRunningPerReplica=2), limits={"maxQueuedRequests": 3})
    engine.always(gate=(gate := Gate()))
    with ThreadPoolExecutor(5) as pool:
        pending = [pool.submit(gateway.complete) for _ in range(5)]
        wait_until(lambda: (gate.arrivals, gateway.state()["queued"]) == (2, 3))
        refused = gateway.complete(stream=True)
        assert gateway.metric("lockgate_queued_requests", backend="m") == 3
        gate.release()

    assert (refused.status_code, refused.json()["error"]["code"]) == (503, "queue_full")
    assert "retry-after" in refused.headers
    assert [each.result().status_code for each in pending] == [200] * 5


def test_a_request_waits_no_longer_than_stated_and_one_that_leaves_frees_its_place(gateway, engine):
    gateway.serve(backend(engine, maxRunningPerReplica=1), limits={"queueSeconds": 0.1})
    engine.always(gate=(gate := Gate()))
    with connect(gateway) as running:
        running.sendall(http_request("/v1/completions", {"model": "m", "prompt": "a"}))
        wait_until(lambda: gate.arrivals)
        assert gateway.complete().json()["error"]["code"] == "queue_timeout"
    wait_until(gateway.is_idle)
    assert len(engine.requests) == 1


def test_a_client_that_leaves_after_a_large_body_is_noticed(gateway, engine):
    engine.always(gate=(gate := Gate()))
    with connect(gateway) as client:
        client.sendall(http_request("/v1/completions", {"model": "m", "prompt": "a", "padding": "x" * 200_000}))
        wait_until(lambda: gate.arrivals)
    wait_until(lambda: not engine.open_streams)


def test_a_client_that_leaves_with_a_second_request_pipelined_ends_quietly(gateway, engine):
    engine.always(gate=(gate := Gate(after=1)))
    with connect(gateway) as client:
        client.sendall(http_request("/v1/completions", {"model": "m", "prompt": "a", "stream": True}) * 2)
        assert client.recv(1000).startswith(b"HTTP/1.1 200")
        wait_until(lambda: gate.arrivals)
    wait_until(lambda: not engine.open_streams)
    assert len(engine.requests) == 1


def test_a_body_past_the_limit_is_refused_by_its_header_or_as_it_comes(gateway, engine):
    gateway.serve(backend(engine), limits={"maxBodyBytes": 10_000})
    with connect(gateway) as client:
        client.sendall(b"POST /v1/completions HTTP/1.1\r\nhost: x\r\ncontent-length: 99999999999\r\n\r\n")
        assert client.recv(1000).startswith(b"HTTP/1.1 413")
    assert gateway.complete("a" * 4_000_000).status_code == 413
    assert gateway.http.post("/v1/completions", content=iter([b" " * 6000] * 3)).status_code == 413
    assert gateway.complete().status_code == 200


def test_a_huge_prompt_or_a_mass_of_values_is_refused_before_it_is_built(gateway, engine):
    assert "has about" in gateway.complete("a 1" * 2**20).json()["error"]["message"]
    assert gateway.complete([1] * 2**21).status_code == 413


def test_the_bodies_that_are_held_at_once_are_bounded(gateway, engine):
    gateway.serve(backend(engine), limits={"maxPendingBytes": 5000})
    engine.answer(gate=(gate := Gate()))
    with ThreadPoolExecutor() as pool:
        pending = pool.submit(gateway.complete, padding="x" * 4000)
        wait_until(lambda: gate.arrivals)
        assert gateway.complete(padding="x" * 4000).json()["error"]["code"] == "gateway_full"
        gate.release()
    assert pending.result().status_code == gateway.complete(padding="x" * 4000).status_code == 200


def test_slow_senders_and_endless_heads_are_dropped(gateway, engine):
    # It connects under the default limit, so that only its body can be late.
    with connect(gateway) as in_body:
        gateway.serve(backend(engine), limits={"slowClientSeconds": 0.3})
        in_body.sendall(http_request("/v1/completions", {"model": "m"})[:-3])
        with connect(gateway) as silent, connect(gateway) as in_head:
            in_head.sendall(b"POST /v1/completions HTTP/1.1\r\nhost")
            assert (read_to_end(silent), read_to_end(in_head)) == (b"", b"")
        assert read_to_end(in_body).startswith(b"HTTP/1.1 408")
    gateway.serve(backend(engine))
    with connect(gateway) as endless, suppress(ConnectionError):
        endless.sendall(b"GET /healthz HTTP/1.1\r\nx: " + b"x" * 2**22)
        assert read_to_end(endless) == b""


def test_connections_past_the_limit_get_503(gateway, engine):
    gateway.serve(backend(engine), limits={"maxConnections": 20})
    with ExitStack() as stack:
        clients = [stack.enter_context(connect(gateway)) for _ in range(21)]
        assert read_to_end(clients[-1]).startswith(b"HTTP/1.1 503")
    gateway.serve(backend(engine))


def test_a_client_that_stops_reading_holds_back_only_itself_and_is_then_dropped(gateway, new_engine):
    engine = new_engine(context_length=2_000_000)
    gateway.serve(entry := backend(engine))
    memory = psutil.Process(gateway.process.pid).memory_info().rss
    # Each chunk repeats all the text so far, so the socket's buffers are soon full.
    body = {"model": "m", "text": "a", "stream": True, "sampling_params": {"max_new_tokens": 1_000_000}}
    with connect(gateway, receive_buffer=4096) as stalled:
        stalled.sendall(http_request("/generate", body))
        wait_until(lambda: engine.open_streams)
        assert gateway.complete().status_code == 200
        gateway.serve(entry, limits={"slowClientSeconds": 0.5})
        wait_until(lambda: not engine.open_streams, timeout=120)

    assert engine.tokens_generated < 1_000_000
    assert psutil.Process(gateway.process.pid).memory_info().rss < memory + 50 * 2**20


def test_an_endless_head_is_dropped_after_a_refused_request_too(gateway, engine):
    gateway.serve(backend(engine), keys=[{"name": "ann", "sha256": "0" * 64}])
    with connect(gateway) as client:
        client.sendall(http_request("/v1/completions", {}))
        assert client.recv(1000).startswith(b"HTTP/1.1 401")
        with pytest.raises(ConnectionError):
            client.sendall(b"GET /healthz HTTP/1.1\r\n" + b"x: %b\r\n" % (b"x" * 2**15) * 2**10)
