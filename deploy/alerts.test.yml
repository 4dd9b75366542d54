# `make alerts` runs these with promtool.
rule_files: [helm/reidloop/alerts.yml]
tests:
  - name: a healthy installation, with one of two API processes down and a busy queue
    interval: 1m
    input_series:
      - {series: 'up{job="reidloop",instance="a"}', values: 1+0x60}
      - {series: 'up{job="reidloop",instance="b"}', values: 0+0x60}
      - {series: 'reidloop_server_up{server="broker"}', values: 1+0x60}
      - {series: 'reidloop_queue_depth{queue="gpu"}', values: 2+0x60}
      - {series: 'reidloop_stages_running{queue="gpu"}', values: 1+0x60}
      - {series: 'reidloop_jobs{kind="update",state="failed"}', values: 4+0x60}
      - {series: reidloop_pending_deletions, values: 9+0x10 0+0x49}
      - {series: reidloop_overdue_uploads, values: 0+0x60}
      - {series: 'reidloop_search_seconds_bucket{le="0.5"}', values: 0+99x60}
      - {series: 'reidloop_search_seconds_bucket{le="+Inf"}', values: 0+100x60}
      - {series: 'reidloop_requests_total{route="search",status="200"}', values: 0+100x60}
      - {series: 'reidloop_requests_total{route="search",status="503"}', values: 0+1x60}
      - {series: 'reidloop_site_map{site="harbour",learned="true"}', values: 80+0x10 77+0x49}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 45m, exp_samples: []}

  - name: everything is wrong
    interval: 1m
    input_series:
      - {series: 'up{job="reidloop",instance="a"}', values: 0+0x60}
      - {series: 'reidloop_server_up{server="broker"}', values: 0+0x60}
      - {series: 'reidloop_queue_depth{queue="gpu",instance="a"}', values: 2+0x60}
      - {series: 'reidloop_queue_depth{queue="gpu",instance="b"}', values: 2+0x60}
      - {series: 'reidloop_stages_running{queue="gpu",instance="a"}', values: 0+0x60}
      - {series: 'reidloop_jobs{kind="update",state="failed"}', values: 0+0x10 1+0x49}
      - {series: reidloop_pending_deletions, values: 0+0x60}
      - {series: reidloop_overdue_uploads, values: 1+0x60}
      - {series: 'reidloop_search_seconds_bucket{le="1.0"}', values: 0+80x60}
      - {series: 'reidloop_search_seconds_bucket{le="2.5"}', values: 0+100x60}
      - {series: 'reidloop_search_seconds_bucket{le="+Inf"}', values: 0+100x60}
      - {series: 'reidloop_requests_total{route="search",status="200"}', values: 0+100x60}
      - {series: 'reidloop_requests_total{route="search",status="503"}', values: 0+10x60}
      - {series: 'reidloop_site_map{site="harbour",learned="true"}', values: 80+0x10 70+0x49}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 45m
        exp_samples:
          - {labels: '{alertname="ReidloopDown"}', value: 1}
          - {labels: '{alertname="ReidloopServerDown"}', value: 1}
          - {labels: '{alertname="ReidloopQueueStalled"}', value: 1}
          - {labels: '{alertname="ReidloopJobFailed"}', value: 1}
          - {labels: '{alertname="ReidloopDeletionOverdue"}', value: 1}
          - {labels: '{alertname="ReidloopSearchSlow"}', value: 1}
          - {labels: '{alertname="ReidloopRequestsFail"}', value: 1}
          - {labels: '{alertname="ReidloopSiteForgotten"}', value: 1}
