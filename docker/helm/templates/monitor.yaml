{{- $monitor := list . "monitor" }}
# Apart from the others, so that no load balancer publishes it.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "fedpress.serviceName" $monitor | quote }}
  labels: {{- include "fedpress.labels" $monitor | nindent 4 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: fedpress
    app.kubernetes.io/instance: {{ quote .Release.Name }}
  ports:
    - { name: monitor, port: 7879, targetPort: monitor }
{{- if .Values.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "fedpress.name" $monitor | quote }}
  labels:
    {{- include "fedpress.labels" $monitor | nindent 4 }}
    {{- range $key, $value := .Values.serviceMonitor.labels }}
    {{ quote $key }}: {{ include "fedpress.string" $value }}
    {{- end }}
spec:
  selector:
    matchLabels: {{- include "fedpress.labels" $monitor | nindent 6 }}
  podTargetLabels: [app.kubernetes.io/component]
  endpoints:
    - { port: monitor, interval: {{ include "fedpress.string" .Values.serviceMonitor.interval }} }
{{- end }}
