"""Puts a running SGLang behind Dynamo's routers. It runs in Dynamo's environment, not in Lockgate's.

Dynamo's own worker does not start on this version of SGLang. This one only passes on token ids and cache events, so all
routing is Dynamo's.
"""

import argparse
import asyncio
from collections.abc import AsyncIterator
from functools import partial
from typing import Any

import aiohttp  # deptry: ignore
import uvloop
from dynamo import llm  # deptry: ignore
from dynamo.runtime import DistributedRuntime  # deptry: ignore
from msgspec import json

MOST_RUNNING_REQUESTS = 256
PREFILL_CHUNK_TOKENS = 8192


def to_chunk(frame: dict[str, Any]) -> dict[str, Any]:
    chunk = {"token_ids": frame["output_ids"]}
    meta = frame["meta_info"]
    if meta["finish_reason"]:
        chunk["finish_reason"] = meta["finish_reason"]["type"]
        chunk["completion_usage"] = {
            "prompt_tokens": meta["prompt_tokens"],
            "completion_tokens": meta["completion_tokens"],
            "total_tokens": meta["prompt_tokens"] + meta["completion_tokens"],
            "prompt_tokens_details": {"cached_tokens": meta["cached_tokens"]},
        }
    return chunk


async def generate(engine: aiohttp.ClientSession, request: dict[str, Any]) -> AsyncIterator[dict[str, Any]]:
    sampling = {"temperature": 0, "max_new_tokens": request["stop_conditions"]["max_tokens"]}
    body = json.encode({"input_ids": request["token_ids"], "sampling_params": sampling, "stream": True})
    async with engine.post("/generate", data=body, headers={"content-type": "application/json"}) as response:
        async for line in response.content:
            if line.startswith(b"data: {"):
                yield to_chunk(json.decode(line.removeprefix(b"data: ")))


async def serve(options: argparse.Namespace) -> None:
    endpoint = DistributedRuntime(asyncio.get_running_loop(), "file", "tcp").endpoint(options.endpoint)
    publisher = llm.KvEventPublisher(
        endpoint, kv_block_size=options.page_tokens, zmq_endpoint=options.events, zmq_topic=""
    )
    config = llm.ModelRuntimeConfig()
    config.total_kv_blocks = options.cache_tokens // options.page_tokens
    config.max_num_seqs = MOST_RUNNING_REQUESTS
    config.max_num_batched_tokens = PREFILL_CHUNK_TOKENS
    await llm.register_model(
        llm.ModelInput.Tokens,
        llm.ModelType.Chat,
        endpoint,
        options.model_folder,
        options.model_name,
        worker_type=llm.WorkerType.Aggregated,
        kv_cache_block_size=options.page_tokens,
        runtime_config=config,
        ignore_weights=True,
    )
    # The engine closes a connection that has been idle for five seconds, which could meet a request on its way.
    connector = aiohttp.TCPConnector(limit=0, keepalive_timeout=2)
    async with aiohttp.ClientSession(options.url, connector=connector, timeout=aiohttp.ClientTimeout()) as engine:
        await endpoint.serve_endpoint(partial(generate, engine))
    publisher.shutdown()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for flag in "--endpoint", "--model-name", "--model-folder", "--url", "--events":
        parser.add_argument(flag, required=True)
    for flag in "--page-tokens", "--cache-tokens":
        parser.add_argument(flag, required=True, type=int)
    uvloop.run(serve(parser.parse_args()))


if __name__ == "__main__":
    main()
