# Every API reports the whole deployment, hence `max`.
groups:
  - name: clonespot
    rules:
      - alert: ClonespotBacklogGrowing
        expr: |
          max by (stage) (deriv(clonespot_queue_depth[10m])) > 0
          and max by (stage) (clonespot_queue_oldest_age_seconds) > 300
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The {{ $labels.stage }} backlog is growing, and its oldest work has waited over 5 minutes.

      - alert: ClonespotBacklogStuck
        expr: max by (stage) (clonespot_queue_depth) > 0 and max by (stage) (rate(clonespot_stage_seconds_count[10m])) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Work waits for {{ $labels.stage }}, and none is being finished. Check Redis, the storage and the workers' settings.

      - alert: ClonespotNoWorkers
        expr: max by (stage) (clonespot_workers) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No worker runs {{ $labels.stage }}. Jobs are kept, but do not end.

      - alert: ClonespotJobsFailing
        expr: |
          max(increase(clonespot_jobs_failed_total[15m]))
            > 5 + 0.05 * sum(max by (verdict) (increase(clonespot_verdicts_total[15m])))
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Over 5% of jobs fail. GET /v1/jobs?status=failed gives the causes.

      - alert: ClonespotWebhooksAbandoned
        expr: max(increase(clonespot_webhook_abandoned_total[1h])) > 0
        labels: {severity: warning}
        annotations:
          summary: Webhook deliveries were abandoned after their last retry.

      # Compares the last day with the week before it. The minimum counts keep a few decisions from
      # triggering it. All models are summed, so that a new model is compared with its predecessor.
      - record: clonespot:decisions:increase1d
        expr: sum by (outcome) (max by (outcome, model) (increase(clonespot_decisions_total{verdict="forged"}[1d])))
      - record: clonespot:decisions:increase7d_offset1d
        expr: sum by (outcome) (max by (outcome, model) (increase(clonespot_decisions_total{verdict="forged"}[7d] offset 1d)))
      - alert: ClonespotDismissalsRising
        expr: |
          sum(clonespot:decisions:increase1d{outcome="dismissed"}) / sum(clonespot:decisions:increase1d)
            > 0.2 + (sum(clonespot:decisions:increase7d_offset1d{outcome="dismissed"}) or vector(0))
              / sum(clonespot:decisions:increase7d_offset1d)
          and sum(clonespot:decisions:increase1d) >= 30
          and sum(clonespot:decisions:increase7d_offset1d) >= 30
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: The share of flags that moderators dismiss rose by over 20 points against the previous week. Check for a new model, threshold or kind of upload.

      - alert: ClonespotDown
        expr: absent(clonespot_queue_depth)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No API reports metrics. All are down, or Postgres is.
