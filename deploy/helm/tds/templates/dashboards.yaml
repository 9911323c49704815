{{- if .Values.dashboards.enabled }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "tds.name" . }}-dashboards
  labels: {{- merge (include "tds.labels" . | fromYaml) .Values.dashboards.labels | toYaml | nindent 4 }}
  {{- with .Values.dashboards.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
data:
  {{- /* The sidecar writes the keys of all ConfigMaps into one folder. */}}
  {{- range $path, $_ := .Files.Glob "files/dashboards/*.json" }}
  tds-{{ base $path }}: | {{- $.Files.Get $path | nindent 4 }}
  {{- else }}
  {{- fail "files/dashboards is empty: it must link to dashboards/grafana" }}
  {{- end }}
{{- end }}
