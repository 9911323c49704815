# Every rule sums or takes the maximum over dispatchers, so a change of owner neither raises nor
# resets an alert. `promtool test rules alerts.test.yaml` tests them.
groups:
  - name: tds
    rules:
      - alert: TdsBacklogGrowing
        expr: |
          sum by (pool) (tds_runnable_tasks) > sum by (pool) (tds_runnable_tasks offset 5m)
          and sum by (pool) (tds_runnable_tasks) > 100
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: The backlog of {{ $labels.pool }} has been growing for 15 minutes. Run `tds doctor`.

      # With no backlog, a drop only means that clients are quiet.
      - alert: TdsThroughputDropped
        expr: |
          sum by (pool) (rate(tds_finished_total{status="completed"}[5m]))
            < 0.5 * sum by (pool) (rate(tds_finished_total{status="completed"}[1h] offset 5m))
          and sum by (pool) (tds_runnable_tasks) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.pool }} completes less than half of what it did, and tasks wait. Look at its workers."

      - alert: TdsWaitTooLong
        expr: |
          histogram_quantile(0.99, sum by (pool, domain, le) (rate(tds_task_wait_seconds_bucket[5m]))) > 5
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: The p99 wait of {{ $labels.domain }} in {{ $labels.pool }} is over 5 s. Run `tds status`.

      - alert: TdsNoWorkers
        expr: max by (pool) (tds_bottleneck{cause="no-workers"}) > 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.pool }} has tasks and no worker for them."

      - alert: TdsDeadLetters
        expr: sum by (pool) (increase(tds_dead_lettered_total[10m])) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.pool }} has new dead letters. Run `tds dead list {{ $labels.pool }}`."

      - alert: TdsReloadRefused
        expr: max by (instance) (tds_config_reload_refused) > 0
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} refused its configuration file, and would not start on it. Run `tds config check`."

      - alert: TdsPoolInTrouble
        expr: max by (pool) (tds_pool_trouble) > 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: A dispatcher cannot run {{ $labels.pool }}. Run `tds doctor`.

      - alert: TdsArchiveFailing
        expr: max by (store, kind) (tds_archive_failing) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Writing {{ $labels.kind }} to {{ $labels.store }} fails, so records pile up in the broker.

      - alert: TdsNoDispatcher
        expr: (max(tds_ready) or vector(0)) < 1
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: No dispatcher is ready.
