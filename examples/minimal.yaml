# One model on one GPU, served as "qwen", and a gateway for every backend of the namespace.
# The gateway's key is in the Secret llm-api-key.
apiVersion: lockgate.dev/v1alpha1
kind: ModelBackend
metadata: {name: qwen}
spec: {model: Qwen/Qwen3-8B, gpus: 1}
---
apiVersion: lockgate.dev/v1alpha1
kind: Gateway
metadata: {name: llm}
