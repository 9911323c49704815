# docs/kubernetes.md explains these values, with examples.

image:
  # Where you have pushed the image.
  repository: tds
  # Empty means the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# The Secret that holds the broker's URL, or several URLs with commas between them.
broker:
  secret: tds-broker
  key: url

# The text of tds.toml, without `broker` and `listen`. A change takes effect with no restart.
config: ""

# Names of Secrets that `config` reads. Each key becomes the file /run/secrets/tds/SECRET/KEY.
secrets: []

dispatcher:
  replicas: 2
  # The port of the metrics, the probes and the web page. It needs no sign-in.
  port: 7420
  # How many dispatchers a drain of nodes may take away at once.
  maxUnavailable: 1
  # Time to hand the pools over, so that a restart repeats no task.
  terminationGracePeriodSeconds: 60
  # There is no limit of CPU, because a throttled dispatcher delays every task of its pools.
  resources:
    requests: { cpu: 250m, memory: 256Mi }
    limits: { memory: 2Gi }
  env: []
  envFrom: []
  volumes: []
  volumeMounts: []
  podAnnotations: {}
  podLabels: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  priorityClassName: ""
  podSecurityContext: &pod-security
    runAsNonRoot: true
    runAsUser: 65532
    runAsGroup: 65532
    fsGroup: 65532
    seccompProfile: { type: RuntimeDefault }
  securityContext: &container-security
    allowPrivilegeEscalation: false
    readOnlyRootFilesystem: true
    capabilities: { drop: [ALL] }

# The dispatchers' account. It has no rights in the cluster, but can carry a cloud identity.
serviceAccount:
  annotations: {}

# A second port and Service, with only the HTTP API and the page, where everything needs a sign-in.
api:
  enabled: false
  port: 7443
  # A Secret of the type kubernetes.io/tls. Leave it empty only behind a proxy that ends TLS.
  tlsSecret: ""
  service:
    type: ClusterIP
    annotations: {}

# The dispatchers' port shows every tenant's name and figures, so only these peers may reach it.
networkPolicy:
  enabled: true
  from:
    - namespaceSelector:
        matchLabels: { kubernetes.io/metadata.name: monitoring }

# These two need the Prometheus Operator. Their labels must be ones that your Prometheus selects.
serviceMonitor:
  enabled: false
  interval: 10s
  labels: {}
alerts:
  enabled: false
  labels: {}

# A ConfigMap with the dashboards, labelled for Grafana's sidecar.
dashboards:
  enabled: false
  labels: { grafana_dashboard: "1" }
  annotations: {}

keda:
  # Where KEDA asks for the wanted slots.
  prometheusUrl: http://prometheus-operated.monitoring.svc:9090
  # The name of a TriggerAuthentication, if that Prometheus needs a sign-in.
  authentication: ""
  # More keys for the trigger, such as authModes.
  metadata: {}

# One Deployment for each entry. An entry has the keys of workerDefaults, and overrides them.
workers: {}

workerDefaults:
  # A whole reference, such as REGISTRY/shop:1.4. Empty means the image of tds.
  image: ""
  imagePullPolicy: IfNotPresent
  # In both, $(SLOTS) and $(GROUP) stand for the values below.
  command: []
  args: []
  # What one pod serves. These say how to scale it; the command must agree.
  pools: []
  group: shared
  slots: 1
  # Not used with autoscaling.
  replicas: 1
  # Needs KEDA and the ServiceMonitor.
  autoscaling:
    enabled: false
    minReplicas: 0
    maxReplicas: 10
    pollingInterval: 10
    cooldownPeriod: 300
    # Replaces the query for the wanted slots, as a passthrough pool needs.
    query: ""
  broker:
    # The Secret that TDS_BROKER_FILE names. Empty means the dispatchers'.
    secret: ""
    key: url
    # A variable that gets the URL too, for a program that reads no file. It is not rotated.
    variable: ""
  # Gives the worker `config` and `secrets`, as `tds worker builtin` needs.
  mountConfig: false
  # Longer than the worker's drain timeout, which is 25 s unless you set it.
  terminationGracePeriodSeconds: 35
  serviceAccountName: ""
  resources:
    requests: { cpu: 100m, memory: 128Mi }
  env: []
  envFrom: []
  volumes: []
  volumeMounts: []
  podAnnotations: {}
  podLabels: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  priorityClassName: ""
  podSecurityContext: *pod-security
  securityContext: *container-security
