{{/* Short enough to leave room for a worker's name within 63 characters. */}}
{{- define "tds.name" -}}
{{- $name := contains "tds" .Release.Name | ternary .Release.Name (printf "%s-tds" .Release.Name) -}}
{{- if gt (len $name) 32 -}}
{{- printf "%s-%s" (trunc 25 $name | trimSuffix "-") (sha256sum $name | trunc 6) -}}
{{- else -}}
{{- $name -}}
{{- end -}}
{{- end }}

{{- define "tds.image" -}}
{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end }}

{{- define "tds.releaseLabels" -}}
app.kubernetes.io/name: tds
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "tds.labels" -}}
{{ include "tds.releaseLabels" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "tds.dispatcherLabels" -}}
{{ include "tds.releaseLabels" . }}
app.kubernetes.io/component: dispatcher
{{- end }}

{{/* Picks this release's series, among those of any others that share the Prometheus. */}}
{{- define "tds.series" -}}
namespace="{{ .Release.Namespace }}", service="{{ include "tds.name" . }}"
{{- end }}
