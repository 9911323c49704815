{{/* What dispatchers and workers have in common. `pod` is the values of either. */}}

{{- define "tds.podSettings" -}}
automountServiceAccountToken: false
{{- /* A Service named tds would otherwise set variables that start with TDS_. */}}
enableServiceLinks: false
terminationGracePeriodSeconds: {{ int .pod.terminationGracePeriodSeconds }}
securityContext: {{- toYaml .pod.podSecurityContext | nindent 2 }}
{{- with .root.Values.imagePullSecrets }}
imagePullSecrets: {{- toYaml . | nindent 2 }}
{{- end }}
{{- range $key := list "nodeSelector" "tolerations" "affinity" "priorityClassName" }}
{{- with get $.pod $key }}
{{ $key }}: {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}
{{- end }}

{{- define "tds.containerSettings" -}}
securityContext: {{- toYaml .securityContext | nindent 2 }}
resources: {{- toYaml .resources | nindent 2 }}
{{- with .envFrom }}
envFrom: {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}

{{- define "tds.brokerVolume" -}}
- name: broker
  secret:
    secretName: {{ quote .secret }}
    items: [{ key: {{ quote .key }}, path: url }]
    defaultMode: 0440
{{- end }}

{{/* Whole folders, because Kubernetes never updates a file that is mounted by subPath. */}}
{{- define "tds.configMounts" -}}
- { name: config, mountPath: /etc/tds, readOnly: true }
{{- range $index, $name := .Values.secrets }}
- { name: secret-{{ $index }}, mountPath: /run/secrets/tds/{{ $name }}, readOnly: true }
{{- end }}
{{- end }}

{{- define "tds.configVolumes" -}}
- name: config
  configMap: { name: {{ include "tds.name" . }} }
{{- range $index, $name := .Values.secrets }}
- name: secret-{{ $index }}
  secret: { secretName: {{ quote $name }}, defaultMode: 0440 }
{{- end }}
{{- end }}
