# Eight GPUs of one node, tensor-parallel. The weights download once, into a claim that the replicas share.
apiVersion: lockgate.dev/v1alpha1
kind: ModelBackend
metadata: {name: llama-70b}
spec:
  model: meta-llama/Llama-3.3-70B-Instruct
  tokenSecret: {name: hugging-face}
  gpus: 8
  replicas: 2
  cache: {size: 200Gi}
  resources:
    requests: {cpu: 32, memory: 256Gi}
  nodeSelector: {nvidia.com/gpu.product: NVIDIA-H100-80GB-HBM3}
  args: [--mem-fraction-static=0.88]
