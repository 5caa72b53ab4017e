{{- $monitor := list . "monitor" }}
# Apart from the others, so that no load balancer publishes it.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "fedpress.name" $monitor }}
  labels: {{- include "fedpress.labels" $monitor | nindent 4 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: fedpress
    app.kubernetes.io/instance: {{ .Release.Name }}
  ports:
    - { name: monitor, port: 7879, targetPort: monitor }
{{- if .Values.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "fedpress.name" $monitor }}
  labels:
    {{- include "fedpress.labels" $monitor | nindent 4 }}
    {{- with .Values.serviceMonitor.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  selector:
    matchLabels: {{- include "fedpress.labels" $monitor | nindent 6 }}
  podTargetLabels: [app.kubernetes.io/component]
  endpoints:
    - { port: monitor, interval: {{ .Values.serviceMonitor.interval }} }
{{- end }}
