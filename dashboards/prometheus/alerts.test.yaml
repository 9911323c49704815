# Each case has a series that must raise the alert, beside near misses that must not.
rule_files: [alerts.yaml]
evaluation_interval: 1m

tests:
  - name: only steady growth counts, also across a change of owner that takes two minutes
    interval: 1m
    input_series:
      - { series: 'tds_runnable_tasks{pool="growing",instance="a"}', values: 200+50x9 stale }
      - { series: 'tds_runnable_tasks{pool="growing",instance="b"}', values: _x12 800+50x18 }
      - { series: 'tds_runnable_tasks{pool="draining"}', values: 0 9000-100x30 }
      - { series: 'tds_runnable_tasks{pool="small"}', values: 0+1x30 }
    alert_rule_test:
      - { alertname: TdsBacklogGrowing, eval_time: 15m }
      - alertname: TdsBacklogGrowing
        eval_time: 25m
        exp_alerts:
          - exp_labels: { pool: growing, severity: warning }
            exp_annotations:
              summary: The backlog of growing has been growing for 15 minutes. Run `tds doctor`.

  - name: a drop counts only while tasks wait
    interval: 1m
    input_series:
      - { series: 'tds_finished_total{pool="stuck",status="completed"}', values: 0+600x60 36060+60x20 }
      - { series: 'tds_runnable_tasks{pool="stuck"}', values: 50x68 stale _ 50x10 }
      - { series: 'tds_finished_total{pool="quiet",status="completed"}', values: 0+600x60 36000x20 }
      - { series: 'tds_runnable_tasks{pool="quiet"}', values: 0x80 }
    alert_rule_test:
      - { alertname: TdsThroughputDropped, eval_time: 60m }
      - alertname: TdsThroughputDropped
        eval_time: 72m
        exp_alerts:
          - exp_labels: { pool: stuck, severity: warning }
            exp_annotations:
              summary: stuck completes less than half of what it did, and tasks wait. Look at its workers.

  - name: a wait over 5 s is told by domain
    interval: 1m
    input_series:
      - { series: 'tds_task_wait_seconds_bucket{pool="p",domain="slow",le="5"}', values: 0+90x20 }
      - { series: 'tds_task_wait_seconds_bucket{pool="p",domain="slow",le="10"}', values: 0+100x20 }
      - { series: 'tds_task_wait_seconds_bucket{pool="p",domain="slow",le="+Inf"}', values: 0+100x20 }
      - { series: 'tds_task_wait_seconds_bucket{pool="p",domain="fast",le="5"}', values: 0+995x20 }
      - { series: 'tds_task_wait_seconds_bucket{pool="p",domain="fast",le="10"}', values: 0+1000x20 }
      - { series: 'tds_task_wait_seconds_bucket{pool="p",domain="fast",le="+Inf"}', values: 0+1000x20 }
    alert_rule_test:
      - alertname: TdsWaitTooLong
        eval_time: 15m
        exp_alerts:
          - exp_labels: { pool: p, domain: slow, severity: warning }
            exp_annotations:
              summary: The p99 wait of slow in p is over 5 s. Run `tds status`.

  - name: workers get time to wake from zero
    interval: 1m
    input_series:
      - { series: 'tds_bottleneck{pool="deserted",cause="no-workers"}', values: 1x10 }
      - { series: 'tds_bottleneck{pool="waking",cause="no-workers"}', values: 0x7 1 1 1 }
      - { series: 'tds_bottleneck{pool="busy",cause="workers"}', values: 1x10 }
    alert_rule_test:
      - alertname: TdsNoWorkers
        eval_time: 10m
        exp_alerts:
          - exp_labels: { pool: deserted, severity: critical }
            exp_annotations:
              summary: deserted has tasks and no worker for them.

  - name: a change of owner neither delays an alert nor ends it, and a recovery does end it
    interval: 1m
    input_series:
      - { series: 'tds_bottleneck{pool="p",cause="no-workers",instance="a"}', values: 1 1 stale }
      - { series: 'tds_bottleneck{pool="p",cause="no-workers",instance="b"}', values: _x4 1 1 1 stale }
      # A new owner may take a moment to see it.
      - { series: 'tds_bottleneck{pool="p",cause="no-workers",instance="c"}', values: _x8 0 1 1 0x5 }
      - { series: 'tds_bottleneck{pool="mended",cause="no-workers",instance="a"}', values: 1x3 stale }
      - { series: 'tds_bottleneck{pool="mended",cause="no-workers",instance="b"}', values: _x4 0x12 }
    alert_rule_test:
      - alertname: TdsNoWorkers
        eval_time: 5m
        exp_alerts: &no_workers
          - exp_labels: { pool: p, severity: critical }
            exp_annotations:
              summary: p has tasks and no worker for them.
      - { alertname: TdsNoWorkers, eval_time: 7m, exp_alerts: *no_workers }
      - { alertname: TdsNoWorkers, eval_time: 8m, exp_alerts: *no_workers }
      - { alertname: TdsNoWorkers, eval_time: 10m, exp_alerts: *no_workers }
      - { alertname: TdsNoWorkers, eval_time: 14m }

  - name: a pool's limits count together, and a domain's or a key's do not
    interval: 1m
    input_series:
      - { series: 'tds_waiting_tasks{pool="tokens",reason="pool-cost-limit"}', values: 500x15 0x15 }
      - { series: 'tds_waiting_tasks{pool="tokens",reason="pool-rate-limit"}', values: 0x15 500x15 }
      - { series: 'tds_waiting_tasks{pool="plans",reason="cost-limit"}', values: 500x31 }
      - { series: 'tds_waiting_tasks{pool="plans",reason="max-running-per-key"}', values: 500x31 }
      - { series: 'tds_waiting_tasks{pool="few",reason="pool-cost-limit"}', values: 50x31 }
    alert_rule_test:
      - { alertname: TdsPoolLimitBinds, eval_time: 29m }
      - alertname: TdsPoolLimitBinds
        eval_time: 31m
        exp_alerts:
          - exp_labels: { pool: tokens, severity: warning }
            exp_annotations:
              summary: A limit of tokens has held over 100 tasks for 30 minutes. Run `tds doctor`.

  - name: a hold counts once it has lasted, however often it was renewed
    interval: 1m
    input_series:
      - { series: 'tds_pool_hold_seconds{pool="renewed"}', values: 30x11 }
      - { series: 'tds_pool_hold_seconds{pool="brief"}', values: 300-60x5 0x3 30 30 }
      - { series: 'tds_domain_hold_seconds{pool="p",domain="banned"}', values: 3600-60x31 }
      - { series: 'tds_domain_hold_seconds{pool="p",domain="brief"}', values: 0x20 900-60x10 }
    alert_rule_test:
      - alertname: TdsPoolOnHold
        eval_time: 11m
        exp_alerts:
          - exp_labels: { pool: renewed, severity: critical }
            exp_annotations:
              summary: Workers have kept renewed on hold for 10 minutes. `tds resume` lifts the hold.
      - alertname: TdsDomainOnHold
        eval_time: 31m
        exp_alerts:
          - exp_labels: { pool: p, domain: banned, severity: warning }
            exp_annotations:
              summary: Workers have kept banned in p on hold for 30 minutes. Run `tds doctor`.

  - name: a single new dead letter counts, and old ones do not
    interval: 1m
    input_series:
      - { series: 'tds_dead_lettered_total{pool="new"}', values: 0x10 1x20 }
      - { series: 'tds_dead_lettered_total{pool="old"}', values: 40x30 }
    alert_rule_test:
      - alertname: TdsDeadLetters
        eval_time: 12m
        exp_alerts:
          - exp_labels: { pool: new, severity: warning }
            exp_annotations:
              summary: new has new dead letters. Run `tds dead list new`.
      - { alertname: TdsDeadLetters, eval_time: 30m }

  - name: a refused reload counts until the file is mended
    interval: 1m
    input_series:
      - { series: 'tds_config_reload_refused{instance="a"}', values: 0 1 1 1 0 }
      - { series: 'tds_config_reload_refused{instance="b"}', values: 0x4 }
    alert_rule_test:
      - alertname: TdsReloadRefused
        eval_time: 3m
        exp_alerts:
          - exp_labels: { instance: a, severity: warning }
            exp_annotations:
              summary: a refused its configuration file, and would not start on it. Run `tds config check`.
      - { alertname: TdsReloadRefused, eval_time: 4m }

  - name: trouble and a failing store are told once, however many dispatchers see them
    interval: 1m
    input_series:
      - { series: 'tds_pool_trouble{pool="p",instance="a"}', values: 1x6 }
      - { series: 'tds_pool_trouble{pool="p",instance="b"}', values: 1x6 }
      - { series: 'tds_pool_trouble{pool="well",instance="a"}', values: 0x6 }
      - { series: 'tds_archive_failing{store="s3://down",kind="history",instance="a"}', values: 1x6 }
      - { series: 'tds_archive_failing{store="s3://down",kind="history",instance="b"}', values: 1x6 }
      - { series: 'tds_archive_failing{store="s3://hiccup",kind="history"}', values: 0x5 1 }
    alert_rule_test:
      - alertname: TdsPoolInTrouble
        eval_time: 6m
        exp_alerts:
          - exp_labels: { pool: p, severity: critical }
            exp_annotations:
              summary: A dispatcher cannot run p. Run `tds doctor`.
      - alertname: TdsArchiveFailing
        eval_time: 6m
        exp_alerts:
          - exp_labels: { store: "s3://down", kind: history, severity: warning }
            exp_annotations:
              summary: Writing history to s3://down fails, so records pile up in the broker.

  - name: one ready dispatcher is enough, and silence is not
    interval: 1m
    input_series:
      - { series: 'tds_ready{instance="a"}', values: 0x5 stale }
      - { series: 'tds_ready{instance="b"}', values: 1x5 stale }
    alert_rule_test:
      - { alertname: TdsNoDispatcher, eval_time: 5m }
      - alertname: TdsNoDispatcher
        eval_time: 9m
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations:
              summary: No dispatcher is ready.
