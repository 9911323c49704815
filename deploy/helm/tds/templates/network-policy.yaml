{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "tds.name" . }}
  labels: {{- include "tds.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "tds.dispatcherLabels" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    {{- /* A rule with no peers would let everyone in. */}}
    {{- with .Values.networkPolicy.from }}
    - ports: [{ port: {{ int $.Values.dispatcher.port }} }]
      from: {{- toYaml . | nindent 8 }}
    {{- end }}
    {{- if .Values.api.enabled }}
    - ports: [{ port: {{ int .Values.api.port }} }]
    {{- end }}
{{- end }}
