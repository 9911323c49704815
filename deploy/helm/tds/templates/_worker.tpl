{{/* A worker's own values over workerDefaults, as YAML. */}}
{{- define "tds.worker" -}}
{{- $worker := mergeOverwrite (deepCopy .root.Values.workerDefaults) .own }}
{{- if not (or $worker.image $worker.command $worker.args) }}
{{- fail (printf "workers.%s needs an image, a command or args: without them it would be a dispatcher" .name) }}
{{- end }}
{{- if and $worker.autoscaling.enabled (not $worker.pools) (not $worker.autoscaling.query) }}
{{- fail (printf "workers.%s.pools must name the pools by whose backlog it is scaled" .name) }}
{{- end }}
{{- if gt (int $worker.autoscaling.minReplicas) (int $worker.autoscaling.maxReplicas) }}
{{- fail (printf "workers.%s.autoscaling.minReplicas is above maxReplicas" .name) }}
{{- end }}
{{- toYaml $worker }}
{{- end }}

{{- define "tds.workerName" -}}
{{ include "tds.name" .root }}-{{ .name }}
{{- end }}

{{- define "tds.workerLabels" -}}
{{ include "tds.releaseLabels" .root }}
app.kubernetes.io/component: worker-{{ .name }}
{{- end }}
