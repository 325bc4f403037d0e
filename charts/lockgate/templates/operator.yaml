apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "lockgate.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "lockgate.labels" . | nindent 4 }}
data:
  settings.yaml: | {{- include "lockgate.settings" . | nindent 4 }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "lockgate.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "lockgate.labels" . | nindent 4 }}
spec:
  # There is no leader election, so two must never run at once. Gateways serve without it.
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {{- include "lockgate.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "lockgate.labels" . | nindent 8 }}
      annotations:
        lockgate.dev/settings: {{ include "lockgate.settings" . | sha256sum | quote }}
        {{- with .Values.operator.podAnnotations }}{{ toYaml . | nindent 8 }}{{ end }}
    spec:
      {{- include "lockgate.pod" . | nindent 6 }}
      containers:
        - name: operator
          {{- include "lockgate.container" . | nindent 10 }}
          command: [lockgate-operator]
          args:
            - --settings=/etc/lockgate/settings.yaml
            - --host=0.0.0.0
            - --metrics-port=9090
            - --health-port=8080
            - --log-level={{ .Values.operator.logLevel }}
          env:
            # Without this, kopf looks for its user in /etc/passwd.
            - name: POD_ID
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
          ports:
            - {name: metrics, containerPort: 9090}
            - {name: health, containerPort: 8080}
          startupProbe:
            httpGet: {path: /healthz, port: health}
            periodSeconds: 1
            timeoutSeconds: 5
            failureThreshold: 300
          livenessProbe:
            httpGet: {path: /healthz, port: health}
            periodSeconds: 20
            timeoutSeconds: 10
          volumeMounts:
            - {name: settings, mountPath: /etc/lockgate, readOnly: true}
      volumes:
        - name: settings
          configMap: {name: {{ include "lockgate.name" . }}}
