# A pool's gauges are missing while it changes owner, and one evaluation without them would end an
# alert or start its `for` again. So `last_over_time` bridges the gap, and `keep_firing_for` gives
# the new owner time to see the trouble. `promtool test rules alerts.test.yaml` tests the rules.
groups:
  - name: tds
    rules:
      - alert: TdsBacklogGrowing
        expr: |
          last_over_time(max by (pool) (tds_runnable_tasks)[3m:10s])
            > last_over_time(max by (pool) (tds_runnable_tasks)[3m:10s] offset 5m)
          and last_over_time(max by (pool) (tds_runnable_tasks)[3m:10s]) > 100
        for: 15m
        keep_firing_for: 2m
        labels: { severity: warning }
        annotations:
          summary: The backlog of {{ $labels.pool }} has been growing for 15 minutes. Run `tds doctor`.

      # With no backlog, a drop only means that clients are quiet.
      - alert: TdsThroughputDropped
        expr: |
          sum by (pool) (rate(tds_finished_total{status="completed"}[5m]))
            < 0.5 * sum by (pool) (rate(tds_finished_total{status="completed"}[1h] offset 5m))
          and last_over_time(max by (pool) (tds_runnable_tasks)[3m:10s]) > 0
        for: 5m
        keep_firing_for: 2m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.pool }} completes less than half of what it did, and tasks wait. Look at its workers."

      - alert: TdsWaitTooLong
        expr: |
          histogram_quantile(0.99, sum by (pool, domain, le) (rate(tds_task_wait_seconds_bucket[5m]))) > 5
        for: 10m
        keep_firing_for: 2m
        labels: { severity: warning }
        annotations:
          summary: The p99 wait of {{ $labels.domain }} in {{ $labels.pool }} is over 5 s. Run `tds status`.

      - alert: TdsNoWorkers
        expr: last_over_time(max by (pool) (tds_bottleneck{cause="no-workers"})[3m:10s]) > 0
        for: 5m
        keep_firing_for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.pool }} has tasks and no worker for them."

      # A domain's own limits are what it was sold. A pool's hold up everyone.
      - alert: TdsPoolLimitBinds
        expr: |
          last_over_time(sum by (pool) (
            tds_waiting_tasks{reason=~"pool-(rate-limit|cost-limit|max-running)"}
          )[3m:10s]) > 100
        for: 30m
        keep_firing_for: 2m
        labels: { severity: warning }
        annotations:
          summary: A limit of {{ $labels.pool }} has held over 100 tasks for 30 minutes. Run `tds doctor`.

      - alert: TdsPoolOnHold
        expr: last_over_time(max by (pool) (tds_pool_hold_seconds)[3m:10s]) > 0
        for: 10m
        keep_firing_for: 2m
        labels: { severity: critical }
        annotations:
          summary: Workers have kept {{ $labels.pool }} on hold for 10 minutes. `tds resume` lifts the hold.

      - alert: TdsDomainOnHold
        expr: last_over_time(max by (pool, domain) (tds_domain_hold_seconds)[3m:10s]) > 0
        for: 30m
        keep_firing_for: 2m
        labels: { severity: warning }
        annotations:
          summary: Workers have kept {{ $labels.domain }} in {{ $labels.pool }} on hold for 30 minutes. Run `tds doctor`.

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
        keep_firing_for: 2m
        labels: { severity: critical }
        annotations:
          summary: A dispatcher cannot run {{ $labels.pool }}. Run `tds doctor`.

      - alert: TdsArchiveFailing
        expr: last_over_time(max by (store, kind) (tds_archive_failing)[3m:10s]) > 0
        for: 5m
        keep_firing_for: 2m
        labels: { severity: warning }
        annotations:
          summary: Writing {{ $labels.kind }} to {{ $labels.store }} fails, so records pile up in the broker.

      - alert: TdsNoDispatcher
        expr: (max(tds_ready) or vector(0)) < 1
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: No dispatcher is ready.
