"""Stands in for the `sglang` command, and serves several engines that share what they import.

Each of an engine's three processes would import torch and SGLang for itself, which is most of its memory and of its
time to start. Here they are imported once and the processes are forked. `FORKED_ENGINES` holds a JSON list with each
engine's own flags, which follow the command's. It runs in SGLang's environment, not in Lockgate's.
"""

import gc
import importlib
import json
import multiprocessing
import os
import sys

SHARED_MODULES = (
    "sglang.launch_server",
    "sglang.srt.entrypoints.http_server",
    "sglang.srt.managers.scheduler",
    "sglang.srt.managers.tp_worker",
    "sglang.srt.model_executor.model_runner",
    "sglang.srt.models.registry",
)
RENDEZVOUS = "SGLANG_DISTRIBUTED_INIT_METHOD_OVERRIDE"


def serve(number: int, flags: list[str]) -> None:
    os.environ[RENDEZVOUS] += f"-{number}"
    sys.argv += flags
    importlib.import_module("sglang.cli.main").main()


def main() -> None:
    for module in SHARED_MODULES:
        importlib.import_module(module)
    multiprocessing.set_start_method("fork", force=True)
    # SGLang asks for `spawn`, since CUDA does not survive a fork.
    multiprocessing.set_start_method = lambda *_, **__: None
    # A collection would write to every object, and so copy the shared pages.
    gc.freeze()
    for number, flags in enumerate(json.loads(os.environ["FORKED_ENGINES"])):
        multiprocessing.Process(target=serve, args=(number, flags)).start()
    os.wait()
    sys.stderr.write("An engine ended.\n")
    os._exit(1)


if __name__ == "__main__":
    main()
