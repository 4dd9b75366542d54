# For a Prometheus that scrapes each API process as job="reidloop". Every process reports the installation's
# own figures, so the rules take their `max`. `namespace` keeps installations apart, where there is one.
groups:
  - name: reidloop
    rules:
      - alert: ReidloopDown
        expr: max by (namespace) (up{job="reidloop"}) == 0 or absent(up{job="reidloop"})
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No API process gives its metrics. It is down, or its database is, or the key has expired.
      - alert: ReidloopServerDown
        expr: min by (namespace, server) (reidloop_server_up) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The {{ $labels.server }} is out of reach. Run `reidloop doctor`.
      - alert: ReidloopQueueStalled
        expr: >-
          max by (namespace, queue) (reidloop_queue_depth) > 0
          and max by (namespace, queue) (reidloop_stages_running) == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Stages wait on {{ $labels.queue }}, and no worker takes them.
      - alert: ReidloopJobFailed
        expr: >-
          max by (namespace, kind) (reidloop_jobs{state="failed"})
          > min by (namespace, kind) (min_over_time(reidloop_jobs{state="failed"}[1h]))
        labels: {severity: warning}
        annotations:
          summary: A job of the kind {{ $labels.kind }} failed within the hour. See `reidloop jobs`.
      - alert: ReidloopDeletionOverdue
        expr: max by (namespace) (reidloop_pending_deletions + reidloop_overdue_uploads) > 0
        for: 30m
        labels: {severity: critical}
        annotations:
          summary: Personal data outlives its deletion. Check the control worker, and its rights in the store.
      - alert: ReidloopSearchSlow
        expr: histogram_quantile(0.95, sum by (namespace, le) (rate(reidloop_search_seconds_bucket[5m]))) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: One search in twenty takes over a second.
      - alert: ReidloopRequestsFail
        expr: >-
          sum by (namespace) (rate(reidloop_requests_total{status=~"5..",route!="readyz"}[5m]))
          / sum by (namespace) (rate(reidloop_requests_total{route!~"healthz|readyz|metrics"}[5m])) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: One request in twenty fails. The log has the cause, under the request's id.
      - alert: ReidloopSiteForgotten
        expr: >-
          max by (namespace, site) (max_over_time(reidloop_site_map{learned="true"}[7d]))
          - max by (namespace, site) (reidloop_site_map) > 5
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The site {{ $labels.site }} has lost over 5 mAP within a week. Consider a rollback.
