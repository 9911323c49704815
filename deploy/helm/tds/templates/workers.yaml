{{- range $name, $own := .Values.workers }}
{{- $it := dict "root" $ "name" $name "own" $own }}
{{- $pod := include "tds.worker" $it | fromYaml }}
{{- $broker := empty $pod.broker.secret | ternary $.Values.broker $pod.broker }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "tds.workerName" $it }}
  labels: {{- include "tds.labels" $ | nindent 4 }}
spec:
  {{- if not $pod.autoscaling.enabled }}
  replicas: {{ int $pod.replicas }}
  {{- end }}
  selector:
    matchLabels: {{- include "tds.workerLabels" $it | nindent 6 }}
  template:
    metadata:
      labels: {{- merge (include "tds.workerLabels" $it | fromYaml) $pod.podLabels | toYaml | nindent 8 }}
      {{- with $pod.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      {{- with $pod.serviceAccountName }}
      serviceAccountName: {{ quote . }}
      {{- end }}
      {{- include "tds.podSettings" (dict "root" $ "pod" $pod) | nindent 6 }}
      containers:
        - name: worker
          image: {{ $pod.image | default (include "tds.image" $) | quote }}
          imagePullPolicy: {{ $pod.imagePullPolicy }}
          {{- with $pod.command }}
          command: {{ toJson . }}
          {{- end }}
          {{- with $pod.args }}
          args: {{ toJson . }}
          {{- end }}
          {{- include "tds.containerSettings" $pod | nindent 10 }}
          env:
            - { name: TDS_BROKER_FILE, value: /run/secrets/tds-broker/url }
            {{- with $pod.broker.variable }}
            - name: {{ quote . }}
              valueFrom:
                secretKeyRef: { name: {{ quote $broker.secret }}, key: {{ quote $broker.key }} }
            {{- end }}
            - { name: SLOTS, value: {{ int $pod.slots | quote }} }
            - { name: GROUP, value: {{ quote $pod.group }} }
            {{- if $pod.mountConfig }}
            - { name: TDS_CONFIG, value: /etc/tds/tds.toml }
            {{- end }}
            {{- with $pod.env }}{{ toYaml . | nindent 12 }}{{ end }}
          volumeMounts:
            - { name: tmp, mountPath: /tmp }
            - { name: broker, mountPath: /run/secrets/tds-broker, readOnly: true }
            {{- if $pod.mountConfig }}{{ include "tds.configMounts" $ | nindent 12 }}{{ end }}
            {{- with $pod.volumeMounts }}{{ toYaml . | nindent 12 }}{{ end }}
      volumes:
        - { name: tmp, emptyDir: {} }
        {{- include "tds.brokerVolume" $broker | nindent 8 }}
        {{- if $pod.mountConfig }}{{ include "tds.configVolumes" $ | nindent 8 }}{{ end }}
        {{- with $pod.volumes }}{{ toYaml . | nindent 8 }}{{ end }}
{{- end }}
