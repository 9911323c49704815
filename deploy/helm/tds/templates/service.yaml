apiVersion: v1
kind: Service
metadata:
  name: {{ include "tds.name" . }}
  labels:
    {{- include "tds.labels" . | nindent 4 }}
    app.kubernetes.io/component: dispatcher
spec:
  selector: {{- include "tds.dispatcherLabels" . | nindent 4 }}
  ports:
    - { name: http, port: {{ int .Values.dispatcher.port }}, targetPort: http }
