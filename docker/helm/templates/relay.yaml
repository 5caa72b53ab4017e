{{- if .Values.relay.replicas }}
{{- $relay := list . "relay" }}
{{- $hasDoor := .Values.https.enabled }}
{{ include "fedpress.service" $relay }}
{{- /* A URL must lead to one pod, so with the door each relay is a deployment of its own. */}}
{{- range $number := ternary (int .Values.relay.replicas) 1 $hasDoor | until }}
{{- $labels := include "fedpress.labels" $relay }}
{{- if $hasDoor }}{{ $labels = printf "%s\nfedpress/relay: \"%d\"" $labels $number }}{{ end }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "fedpress.name" (list $ (ternary (printf "relay-%d" $number) "relay" $hasDoor)) | quote }}
  labels: {{- $labels | nindent 4 }}
spec:
  {{- if $hasDoor }}
  replicas: 1
  strategy: { type: Recreate }
  {{- else }}
  replicas: {{ $.Values.relay.replicas }}
  {{- end }}
  selector:
    matchLabels: {{- $labels | nindent 6 }}
  template:
    metadata:
      labels: {{- $labels | nindent 8 }}
    spec:
      {{- include "fedpress.pod" $relay | nindent 6 }}
      containers:
        - {{- include "fedpress.container" $relay | nindent 10 }}
          args: [relay, relay.toml]
          env:
            {{- include "fedpress.environment" $relay | nindent 12 }}
            {{- if $hasDoor }}
            {{- include "fedpress.doorEnvironment" (list $ $number) | nindent 12 }}
            {{- end }}
          volumeMounts:
            - { name: credentials, mountPath: /job, readOnly: true }
            - { name: state, mountPath: /state }
      volumes:
        - name: credentials
          secret: { secretName: {{ include "fedpress.string" $.Values.relay.credentialsSecret }}, defaultMode: 0440 }
        # Clients keep their updates until the root has committed them.
        - name: state
          emptyDir: { sizeLimit: {{ include "fedpress.string" $.Values.relay.diskLimit }} }
{{- end }}
{{- end }}
