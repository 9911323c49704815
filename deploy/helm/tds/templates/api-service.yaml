{{- if .Values.api.enabled }}
apiVersion: v1
kind: Service
metadata:
  name: {{ include "tds.name" . }}-api
  labels:
    {{- include "tds.labels" . | nindent 4 }}
    app.kubernetes.io/component: api
  {{- with .Values.api.service.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ .Values.api.service.type }}
  selector: {{- include "tds.dispatcherLabels" . | nindent 4 }}
  ports:
    - { name: api, port: {{ int .Values.api.port }}, targetPort: api }
{{- end }}
