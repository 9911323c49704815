apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "tds.name" . }}
  labels: {{- include "tds.labels" . | nindent 4 }}
data:
  {{- /* A reload refuses an empty file, but takes a comment for the defaults. */}}
  tds.toml: {{ trim .Values.config | empty | ternary "# The defaults." .Values.config | quote }}
