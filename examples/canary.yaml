# One request in ten for "assistant" goes to the canary.
apiVersion: lockgate.dev/v1alpha1
kind: ModelBackend
metadata: {name: assistant}
spec:
  model: Qwen/Qwen3-8B
  replicas: 3
  weight: 90
---
apiVersion: lockgate.dev/v1alpha1
kind: ModelBackend
metadata: {name: assistant-canary}
spec:
  model: Qwen/Qwen3-14B
  servedNames: [assistant]
  weight: 10
  fallback: assistant
