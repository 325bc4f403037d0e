# Clients ask for "base", "sql" or "support". Editing the list of adapters restarts nothing.
apiVersion: lockgate.dev/v1alpha1
kind: ModelBackend
metadata: {name: base}
spec:
  model: Qwen/Qwen3-8B
  volume: {claimName: adapters}
  lora:
    maxRank: 32
    adapters:
      - {name: sql, source: /models/sql}
      - {name: support, source: /models/support}
