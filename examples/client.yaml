# A client in the cluster, for minimal.yaml. Read its answer with: kubectl logs job/ask-qwen
# OpenAI's SDKs read the same two variables.
apiVersion: batch/v1
kind: Job
metadata: {name: ask-qwen}
spec:
  template:
    spec:
      restartPolicy: OnFailure
      containers:
        - name: client
          image: python:3.13-slim
          env:
            - {name: OPENAI_BASE_URL, value: "http://llm/v1"}
            - name: OPENAI_API_KEY
              valueFrom: {secretKeyRef: {name: llm-api-key, key: api-key}}
          command: [python3, -c]
          args:
            - |
              import json, os, urllib.request

              question = {"model": "qwen", "messages": [{"role": "user", "content": "Hello"}], "max_tokens": 512}
              request = urllib.request.Request(
                  os.environ["OPENAI_BASE_URL"] + "/chat/completions",
                  json.dumps(question).encode(),
                  {"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"], "Content-Type": "application/json"},
              )
              print(json.load(urllib.request.urlopen(request))["choices"][0]["message"]["content"])
