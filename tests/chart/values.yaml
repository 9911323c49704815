# Turns on every part of the chart.
config: |
  [pools.shout]
  max_running = 4

  [pools.hooks.builtin]
  kind = "http"
  allow = ["hooks.example"]
  signing_secrets = { acme = { from_file = "/run/secrets/tds/signing/acme" } }
secrets: [signing]
api: { enabled: true, tlsSecret: certificate }
serviceMonitor: { enabled: true }
alerts: { enabled: true }
dashboards: { enabled: true }
keda:
  authentication: prometheus
  metadata: { authModes: bearer }

workerDefaults:
  autoscaling: { enabled: true }
workers:
  shout:
    args: [worker, exec, shout, --slots=$(SLOTS), --group=$(GROUP), --, tr, a-z, A-Z]
    pools: [shout]
    slots: 2
  hooks:
    args: [worker, builtin]
    mountConfig: true
    broker: { variable: TDS_BROKER }
    autoscaling: { enabled: false }
    replicas: 0
