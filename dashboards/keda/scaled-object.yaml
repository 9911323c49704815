# Scales the Deployment of one group's workers, from zero, to the slots that tds wants for it.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: render-workers
spec:
  scaleTargetRef:
    name: render-workers
  minReplicaCount: 0
  maxReplicaCount: 50
  pollingInterval: 10
  cooldownPeriod: 300
  triggers:
    - type: prometheus
      metadata:
        serverAddress: http://prometheus.monitoring.svc:9090
        # For a passthrough pool, use tds_runnable_tasks and a threshold of tasks for each pod.
        query: sum(tds_wanted_slots{pool="render", group="shared"})
        # The slots of one pod.
        threshold: "8"
        # While a pool changes owner its series are missing. That must not read as no demand.
        ignoreNullValues: "false"
