groups:
  - name: lockgate
    rules:
      - alert: LockgateResourceNotReady
        expr: >-
          max by (kind, resource_namespace, name)
          (lockgate_operator_condition{condition="Ready", reason!="ScaledToZero"}) == 0
        for: 30m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.kind }} {{ $labels.resource_namespace }}/{{ $labels.name }} cannot serve. Its Ready condition says why."
      - alert: LockgateRolloutStopped
        expr: lockgate_operator_condition{condition="RolledOut", reason=~"RevisionFailing|RolledBack|WaitingForRoom|Refused"} == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The rollout of {{ $labels.resource_namespace }}/{{ $labels.name }} has stopped: {{ $labels.reason }}."
      - alert: LockgateRequestsFailing
        expr: >-
          sum by (namespace, model) (rate(lockgate_requests_total{outcome=~"failed|unavailable"}[5m]))
          / sum by (namespace, model) (rate(lockgate_requests_total[5m])) > 0.02
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "More than 2% of the requests for {{ $labels.model }} fail or are refused."
      - alert: LockgateEngineAnswersRejected
        expr: sum by (namespace, backend, rule) (rate(lockgate_terminals_rejected_total[10m])) > 0.01
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Engines of {{ $labels.backend }} keep breaking the terminal rule {{ $labels.rule }}."
      - alert: LockgateRequestsQueueing
        expr: sum by (namespace, backend) (lockgate_queued_requests) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Requests for {{ $labels.backend }} have been queueing for 15 minutes. It needs more replicas."
      - alert: LockgateRouteTableStale
        expr: lockgate_route_table_age_seconds > 600
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.pod }} cannot confirm its route table with the API server, and serves from the last one."
      - alert: LockgateOperatorDown
        expr: absent(time() - lockgate_operator_last_resync_timestamp_seconds < 300)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The operator is down or cannot list the cluster. Serving goes on, but new pods get no traffic.
