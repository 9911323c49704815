{{- $pod := .Values.dispatcher }}
{{- $tls := and .Values.api.enabled .Values.api.tlsSecret }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "tds.name" . }}
  labels: {{- include "tds.labels" . | nindent 4 }}
spec:
  replicas: {{ int $pod.replicas }}
  strategy:
    rollingUpdate: { maxSurge: 1, maxUnavailable: 0 }
  selector:
    matchLabels: {{- include "tds.dispatcherLabels" . | nindent 6 }}
  template:
    {{- /* No checksum of the configuration here: tds reloads it, so no pod need restart. */}}
    metadata:
      labels: {{- merge (include "tds.dispatcherLabels" . | fromYaml) $pod.podLabels | toYaml | nindent 8 }}
      {{- with $pod.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "tds.name" . }}
      {{- include "tds.podSettings" (dict "root" . "pod" $pod) | nindent 6 }}
      topologySpreadConstraints:
        {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
        - topologyKey: {{ . }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "tds.dispatcherLabels" $ | nindent 14 }}
          matchLabelKeys: [pod-template-hash]
        {{- end }}
      containers:
        - name: tds
          image: {{ include "tds.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: [serve]
          {{- include "tds.containerSettings" $pod | nindent 10 }}
          env:
            - { name: TDS_BROKER_FILE, value: /run/secrets/tds-broker/url }
            - { name: TDS_CONFIG, value: /etc/tds/tds.toml }
            - { name: TDS_LISTEN, value: "0.0.0.0:{{ int $pod.port }}" }
            {{- if .Values.api.enabled }}
            - { name: TDS_API_LISTEN, value: "0.0.0.0:{{ int .Values.api.port }}" }
            {{- end }}
            {{- if $tls }}
            - { name: TDS_TLS_CERT, value: /run/secrets/tds-tls/tls.crt }
            - { name: TDS_TLS_KEY, value: /run/secrets/tds-tls/tls.key }
            {{- end }}
            {{- with $pod.env }}{{ toYaml . | nindent 12 }}{{ end }}
          ports:
            - { name: http, containerPort: {{ int $pod.port }} }
            {{- if .Values.api.enabled }}
            - { name: api, containerPort: {{ int .Values.api.port }} }
            {{- end }}
          startupProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 30
          {{- /* Not /readyz: a restart never helps with an outage of the broker. */}}
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            periodSeconds: 5
            timeoutSeconds: 4
            failureThreshold: 2
          {{- if .Values.api.enabled }}
          {{- /* The Service goes on sending calls to a stopping pod for a moment. */}}
          lifecycle:
            preStop:
              sleep: { seconds: 5 }
          {{- end }}
          volumeMounts:
            - { name: tmp, mountPath: /tmp }
            - { name: broker, mountPath: /run/secrets/tds-broker, readOnly: true }
            {{- include "tds.configMounts" . | nindent 12 }}
            {{- if $tls }}
            - { name: tls, mountPath: /run/secrets/tds-tls, readOnly: true }
            {{- end }}
            {{- with $pod.volumeMounts }}{{ toYaml . | nindent 12 }}{{ end }}
      volumes:
        - { name: tmp, emptyDir: {} }
        {{- include "tds.brokerVolume" .Values.broker | nindent 8 }}
        {{- include "tds.configVolumes" . | nindent 8 }}
        {{- if $tls }}
        - name: tls
          secret: { secretName: {{ quote .Values.api.tlsSecret }}, defaultMode: 0440 }
        {{- end }}
        {{- with $pod.volumes }}{{ toYaml . | nindent 8 }}{{ end }}
