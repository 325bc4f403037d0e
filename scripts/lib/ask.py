"""ask.py MODEL QUESTION: prints a streamed answer from $OPENAI_BASE_URL, and fails unless the model finished it."""

import json
import os
import sys
import urllib.error
import urllib.request


def ask(model: str, question: str) -> None:
    messages = [{"role": "user", "content": question}]
    body = {"model": model, "messages": messages, "stream": True, "temperature": 0, "max_tokens": 100}
    request = urllib.request.Request(
        os.environ["OPENAI_BASE_URL"] + "/chat/completions",
        data=json.dumps(body).encode(),
        headers={"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"], "Content-Type": "application/json"},
    )
    for line in urllib.request.urlopen(request, timeout=300):
        if line.strip() == b"data: [DONE]":
            print()
            return
        if line.startswith(b"data: "):
            chunk = json.loads(line.removeprefix(b"data: "))
            if "error" in chunk:
                sys.exit(f"\nerror: {chunk['error']['message']}")
            print(chunk["choices"][0]["delta"].get("content") or "", end="", flush=True)
    sys.exit("\nerror: the answer was cut off")


if __name__ == "__main__":
    try:
        ask(*sys.argv[1:])
    except urllib.error.HTTPError as error:
        sys.exit(f"error: {error}: {error.read().decode()}")
