apiVersion: lockgate.dev/v1alpha1
kind: ModelBackend
metadata: {name: reranker}
spec:
  model: cross-encoder/ms-marco-MiniLM-L6-v2
  task: rerank
