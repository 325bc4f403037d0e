"""The program that starts SGLang in a pod, run here around a stand-in that only records how it was started."""

import hashlib
import json
import os
import runpy
import shutil
import signal
import sys

import httpx
import pytest
from huggingface_hub.utils import filter_repo_objects

from lockgate.prompt.model import MODEL_FILES
from lockgate_operator.launcher.model_files import SERVED, collect, fingerprint
from tests.support.processes import ROOT, Process, free_port
from tests.support.waiting import wait_until

LAUNCHER = ROOT / "operator/lockgate_operator/launcher/launch.py"
COMMIT = "0123456789abcdef0123456789abcdef01234567"
RECORDER = f"""#!{sys.executable} -S
import json, os, signal, sys
signal.signal(signal.SIGTERM, lambda *_: sys.exit(7))
config = open(sys.argv[sys.argv.index("--config") + 1]).read()
with open("started.tmp", "w") as file:
    json.dump([sys.argv[1:], config], file)
os.rename("started.tmp", "started.json")
signal.pause()
"""


def test_the_engine_and_the_file_server_get_one_commit_and_the_key_is_on_no_command_line(tmp_path):
    repository = tmp_path / "models--team--model"
    (repository / "snapshots" / COMMIT).mkdir(parents=True)
    (repository / "snapshots" / COMMIT / "tokenizer.json").write_text("{}")
    (repository / "snapshots" / COMMIT / "model.safetensors").write_text("weights")
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(COMMIT)
    (tmp_path / "sglang").write_text(RECORDER.replace('"started', f'"{tmp_path}/started'))
    (tmp_path / "sglang").chmod(0o755)
    port = free_port()
    environment = {
        "PATH": f"{tmp_path}:{os.environ['PATH']}",
        "HF_HUB_CACHE": str(tmp_path),
        "HF_HUB_OFFLINE": "1",
        "LOCKGATE_ENGINE_KEY": "the-key",
        "LOCKGATE_FILES_PORT": str(port),
    }
    with Process(sys.executable, LAUNCHER, "--model-path=team/model", "--host=127.0.0.1", env=environment) as pod:
        wait_until((tmp_path / "started.json").exists)
        arguments, config = json.loads((tmp_path / "started.json").read_text())
        assert f"--revision={COMMIT}" in arguments
        assert "the-key" in config and "the-key" not in " ".join(arguments)

        with httpx.Client(base_url=f"http://127.0.0.1:{port}", headers={"Authorization": "Bearer the-key"}) as files:
            digests = {"tokenizer.json": hashlib.sha256(b"{}").hexdigest()}
            assert files.get("/manifest").json() == {"commit": COMMIT, "files": digests, "problem": None}
            assert files.get("/files/tokenizer.json").text == "{}"
            assert files.get("/files/model.safetensors").status_code == 404
            assert files.get("/manifest", headers={"Authorization": "Bearer other"}).status_code == 401
        pod.send(signal.SIGTERM)
        assert pod.wait() == 7


def test_the_list_of_shards_is_fetched_first_so_a_half_filled_cache_is_not_taken_for_complete(monkeypatch):
    files, fetched = ["config.json", "model.safetensors.index.json", "model-00001-of-00002.safetensors"], []

    def snapshot_download(model, revision, allow_patterns):
        fetched.extend(filter_repo_objects(files, allow_patterns=allow_patterns))
        return COMMIT

    monkeypatch.setattr("huggingface_hub.snapshot_download", snapshot_download)
    monkeypatch.syspath_prepend(LAUNCHER.parent)
    runpy.run_path(str(LAUNCHER))["download"]("team/model", "main")
    assert fetched == files[:2]


def test_a_tokenizer_that_cannot_be_exported_is_reported(tmp_path):
    manifest = json.loads(collect(tmp_path, COMMIT, tmp_path, trust_code=False)["/manifest"])
    assert "no tokenizer.json" in manifest["problem"]


@pytest.mark.parametrize("changed", [slice(0, 100), slice(500_000, 520_000), slice(-100, None)])
def test_a_folder_s_fingerprint_is_the_same_for_a_copy_and_differs_for_other_weights(tmp_path, changed):
    weights = bytearray(1_000_000)
    (tmp_path / "a").mkdir()
    (tmp_path / "a/model.safetensors").write_bytes(weights)
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    assert fingerprint(tmp_path / "a") == fingerprint(tmp_path / "b")
    weights[changed] = b"\1" * len(weights[changed])
    (tmp_path / "b/model.safetensors").write_bytes(weights)
    assert fingerprint(tmp_path / "a") != fingerprint(tmp_path / "b")


def test_the_launcher_serves_every_file_that_a_gateway_reads():
    """It runs in SGLang's image, where it cannot import the gateway's list."""
    assert set(SERVED) == set(MODEL_FILES)
