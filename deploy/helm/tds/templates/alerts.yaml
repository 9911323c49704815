{{- if .Values.alerts.enabled }}
{{- $rules := .Files.Get "files/alerts.yaml" | fromYaml }}
{{- $series := include "tds.series" . }}
{{- range required "files/alerts.yaml has no rules: it must link to dashboards/prometheus/alerts.yaml" $rules.groups }}
{{- range .rules }}
{{- /* Each metric gets this release's labels, so that another's dispatchers cannot hide an outage. */}}
{{- $expr := regexReplaceAll `(tds_\w+)\{` .expr (printf "${1}{%s, " $series) }}
{{- $_ := set . "expr" (regexReplaceAll `(tds_\w+)([^\w{]|$)` $expr (printf "${1}{%s}${2}" $series)) }}
{{- $_ := merge .labels (dict "namespace" $.Release.Namespace "service" (include "tds.name" $)) }}
{{- end }}
{{- end }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "tds.name" . }}
  labels: {{- merge (include "tds.labels" . | fromYaml) .Values.alerts.labels | toYaml | nindent 4 }}
spec: {{- toYaml $rules | nindent 2 }}
{{- end }}
