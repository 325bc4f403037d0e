# Weights from a claim of your own, which is mounted at /models. The pods need no internet.
apiVersion: lockgate.dev/v1alpha1
kind: ModelBackend
metadata: {name: fine-tuned}
spec:
  model: /models/support-agent
  volume: {claimName: weights}
