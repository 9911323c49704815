{{- range $name, $own := .Values.workers }}
{{- $it := dict "root" $ "name" $name "own" $own }}
{{- $worker := include "tds.worker" $it | fromYaml }}
{{- $scaling := $worker.autoscaling }}
{{- if $scaling.enabled }}
{{- if not (or $.Values.serviceMonitor.enabled $scaling.query) }}
{{- fail (printf "workers.%s.autoscaling needs serviceMonitor.enabled, or a query of its own" $name) }}
{{- end }}
{{- $wanted := printf `sum(tds_wanted_slots{%s, pool=~"%s", group="%s"})` (include "tds.series" $) (join "|" $worker.pools) $worker.group }}
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: {{ include "tds.workerName" $it }}
  labels: {{- include "tds.labels" $ | nindent 4 }}
spec:
  scaleTargetRef:
    name: {{ include "tds.workerName" $it }}
  minReplicaCount: {{ int $scaling.minReplicas }}
  maxReplicaCount: {{ int $scaling.maxReplicas }}
  pollingInterval: {{ int $scaling.pollingInterval }}
  cooldownPeriod: {{ int $scaling.cooldownPeriod }}
  triggers:
    - type: prometheus
      metadata:
        serverAddress: {{ quote $.Values.keda.prometheusUrl }}
        query: {{ $scaling.query | default $wanted | quote }}
        threshold: {{ int $worker.slots | quote }}
        {{- /* While a pool changes owner its series are missing. That must not read as no demand. */}}
        ignoreNullValues: "false"
        {{- with $.Values.keda.metadata }}{{ toYaml . | nindent 8 }}{{ end }}
      {{- with $.Values.keda.authentication }}
      authenticationRef:
        name: {{ quote . }}
      {{- end }}
{{- end }}
{{- end }}
