apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "tds.name" . }}
  labels: {{- include "tds.labels" . | nindent 4 }}
spec:
  maxUnavailable: {{ int .Values.dispatcher.maxUnavailable }}
  {{- /* While the broker is down no dispatcher is ready, and that must not block a drain. */}}
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "tds.dispatcherLabels" . | nindent 6 }}
