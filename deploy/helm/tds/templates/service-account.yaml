apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "tds.name" . }}
  labels: {{- include "tds.labels" . | nindent 4 }}
  {{- with .Values.serviceAccount.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
automountServiceAccountToken: false
