{{- if .Values.relay.replicas }}
{{- $relay := list . "relay" }}
{{ include "fedpress.service" $relay }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "fedpress.name" $relay | quote }}
  labels: {{- include "fedpress.labels" $relay | nindent 4 }}
spec:
  replicas: {{ .Values.relay.replicas }}
  selector:
    matchLabels: {{- include "fedpress.labels" $relay | nindent 6 }}
  template:
    metadata:
      labels: {{- include "fedpress.labels" $relay | nindent 8 }}
    spec:
      {{- include "fedpress.pod" $relay | nindent 6 }}
      containers:
        - {{- include "fedpress.container" $relay | nindent 10 }}
          args: [relay, relay.toml]
          env: {{- include "fedpress.environment" $relay | nindent 12 }}
          volumeMounts:
            - { name: credentials, mountPath: /job, readOnly: true }
            - { name: state, mountPath: /state }
      volumes:
        - name: credentials
          secret: { secretName: {{ include "fedpress.string" .Values.relay.credentialsSecret }}, defaultMode: 0440 }
        # Clients keep their updates until the root has committed them.
        - name: state
          emptyDir: { sizeLimit: {{ include "fedpress.string" .Values.relay.diskLimit }} }
{{- end }}
