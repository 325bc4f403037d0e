# Accept the model's terms on the hub, then:
#   kubectl create secret generic hugging-face --from-literal token=hf_...
apiVersion: lockgate.dev/v1alpha1
kind: ModelBackend
metadata: {name: llama}
spec:
  model: meta-llama/Llama-3.1-8B-Instruct
  tokenSecret: {name: hugging-face}
  servedNames: [llama-3.1-8b]
  contextLength: 32768
