"""Moves the benchmark into a network namespace that has only loopback, so that no peer can reach out or be reached."""

import os
import subprocess
import sys

_MARK = "LOCKGATE_BENCHMARK_ISOLATED"


def is_isolated() -> bool:
    return _MARK in os.environ


def isolate() -> None:
    """Starts this program again in a new namespace. There, it switches loopback on and returns."""
    if is_isolated():
        subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
        return
    as_root = [] if os.geteuid() == 0 else ["--map-root-user"]
    command = ["unshare", "--net", *as_root, sys.executable, *sys.orig_argv[1:]]
    os.execvpe("unshare", command, os.environ | {_MARK: "1", "HF_HUB_OFFLINE": "1"})
