apiVersion: lockgate.dev/v1alpha1
kind: ModelBackend
metadata: {name: embedder}
spec:
  model: Qwen/Qwen3-Embedding-0.6B
  task: embed
