# A model for agents. Conversations that the GPUs have no room for are kept in the node's memory, and not computed again.
apiVersion: lockgate.dev/v1alpha1
kind: ModelBackend
metadata: {name: coder}
spec:
  model: Qwen/Qwen3-32B
  gpus: 2
  hostCache: 256Gi
