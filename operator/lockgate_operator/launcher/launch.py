"""Runs `sglang serve` with the given flags, and beside it serves the files that gateways tokenize with.

A hub model's branch is resolved here, once, so the engine and the files are always of the same commit.
"""

import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

if TYPE_CHECKING:
    from lockgate_operator.launcher import model_files
else:
    import model_files

# What exporting a tokenizer may need, besides the files that are served.
TOKENIZER_SOURCES = ["*.model", "*.tiktoken", "vocab.*", "merges.txt", "added_tokens.json", "tekken.json", "*.py"]
# SGLang fetches this after the weights. Without it, it takes a cache that holds only some shards for complete.
SHARD_INDEX = "*.safetensors.index.json"


def fail(reason: str, message: str) -> NoReturn:
    """The last line of the log becomes the pod's termination message, from which the operator reads the reason."""
    sys.exit(f"lockgate: {reason}: {message}")


def flag_value(flags: list[str], name: str) -> str:
    return next((flag.partition("=")[2] for flag in flags if flag.startswith(f"{name}=")), "")


def download(model: str, revision: str) -> Path:
    """Fetches the small files, or finds them in the cache. The folder that is returned is named after the commit."""
    from huggingface_hub import errors, snapshot_download

    wanted = [*model_files.SERVED, *TOKENIZER_SOURCES, SHARD_INDEX]
    try:
        return Path(snapshot_download(model, revision=revision, allow_patterns=wanted))
    except errors.GatedRepoError:
        fail("ModelGated", f"{model} is gated. Accept its terms on the hub, and set spec.tokenSecret.")
    except errors.RevisionNotFoundError:
        fail("ModelNotFound", f"{model} has no revision {revision}. Check spec.revision.")
    except errors.RepositoryNotFoundError:
        fail(
            "ModelNotFound",
            f"The hub has no model {model}. Check spec.model, or set spec.tokenSecret if it is private.",
        )
    except (OSError, errors.HfHubHTTPError) as error:
        fail(
            "ModelUnavailable",
            f"{model} is not in the cache and could not be downloaded ({type(error).__name__}). "
            "Check spec.model and the pod's way to the hub, or use spec.volume.",
        )


def main(flags: list[str]) -> int:
    # As PID 1, this process would ignore SIGTERM until the engine has started.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    model = flag_value(flags, "--model-path")
    if model.startswith("/"):
        folder = Path(model)
        if not folder.is_dir():
            fail("ModelNotFound", f"There is no folder {model} in the pod. Check spec.model and spec.volume.")
        commit = model_files.fingerprint(folder)
    else:
        folder = download(model, flag_value(flags, "--revision") or "main")
        commit = folder.name
        flags = [flag for flag in flags if not flag.startswith("--revision=")] + [f"--revision={commit}"]

    key = os.environ["LOCKGATE_ENGINE_KEY"]
    with tempfile.TemporaryDirectory(dir="/dev/shm") as private:
        files = model_files.collect(folder, commit, Path(private), trust_code="--trust-remote-code" in flags)
        address = (flag_value(flags, "--host"), int(os.environ["LOCKGATE_FILES_PORT"]))
        threading.Thread(target=model_files.FileServer(address, files, key).serve_forever, daemon=True).start()

        # Every user of the node can read a command line, so the key goes in a file.
        config = Path(private, "key.yaml")
        config.write_text(json.dumps({"api-key": key}))
        engine = subprocess.Popen(["sglang", "serve", *flags, "--config", str(config)])
        signal.signal(signal.SIGTERM, lambda *_: engine.terminate())
        status = engine.wait()
    return status if status >= 0 else 128 - status


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
