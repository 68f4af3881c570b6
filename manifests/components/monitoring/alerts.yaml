apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: trainyard
  namespace: trainyard-system
  labels:
    app.kubernetes.io/name: trainyard
spec:
  groups:
    - name: trainyard
      rules:
        - alert: TrainyardHasNoLeader
          expr: absent(trainyard_leader == 1)
          for: 5m
          labels: {severity: critical}
          annotations:
            summary: No replica is acting. Running pods train on, but no job starts, restarts or ends.
        - alert: TrainyardRequestsFail
          expr: |
            sum(rate(trainyard_api_requests_total{verb!~"log|portforward", code=~"none|401|429|5.."}[5m]))
              / sum(rate(trainyard_api_requests_total{verb!~"log|portforward"}[5m])) > 0.2
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: The API server fails {{ $value | humanizePercentage }} of the operator's requests.
        - alert: TrainyardCannotWatch
          expr: sum(rate(trainyard_api_requests_total{verb=~"list|watch", code="403"}[5m])) > 0
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: The operator lacks the right to watch something. Its log says what.
        - alert: TrainyardFallsBehind
          expr: max(trainyard_queue_depth) > 100
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: "{{ $value }} jobs wait for the operator. Raise --kube-api-qps or --kube-api-in-flight."
        - alert: TrainyardJobsAreDisrupted
          expr: sum by (kind) (increase(trainyard_job_restarts_total{cause="disruption"}[1h])) > 20
          for: 15m
          labels: {severity: info}
          annotations:
            summary: Evictions, preemptions or lost nodes keep restarting jobs of kind {{ $labels.kind }}.
        - alert: TrainyardJobsAreSilent
          expr: sum by (kind) (trainyard_silent_jobs) > 0
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: "{{ $value }} running jobs of kind {{ $labels.kind }} have gone silent, and may be hung."
        - alert: TrainyardNodeIsBad
          expr: sum by (node) (trainyard_node_blaming_jobs) >= 3
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: "{{ $value }} jobs have lost node {{ $labels.node }} or keep failing on it. Check it, and drain it."
        - alert: TrainyardAcceleratorsAreIdle
          expr: |
            sum by (job_namespace, resource) (trainyard_accelerators{state!~"queued|running"})
              > 0.5 * sum by (job_namespace, resource) (trainyard_accelerators{state!="queued"})
          for: 30m
          labels: {severity: warning}
          annotations:
            summary: "Jobs in {{ $labels.job_namespace }} hold {{ $value }} {{ $labels.resource }} without training."
