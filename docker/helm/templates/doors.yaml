{{- $ingress := .Values.https.ingress }}
{{- if and $ingress.enabled (not .Values.https.enabled) }}
{{- fail "https.ingress.enabled needs https.enabled" }}
{{- end }}
{{- if .Values.https.enabled }}
{{- $servers := concat (list "root") (until (int .Values.relay.replicas)) }}
{{- range $server := $servers }}
{{- $kind := kindIs "string" $server | ternary "root" "relay" }}
---
# Apart from gRPC's, so that no load balancer publishes a door whose TLS the Ingress ends.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "fedpress.doorService" (list $ $server) | quote }}
  labels: {{- include "fedpress.labels" (list $ "https") | nindent 4 }}
spec:
  type: {{ ternary "ClusterIP" (get $.Values $kind).service.type $ingress.enabled | quote }}
  selector:
    {{- include "fedpress.labels" (list $ $kind) | nindent 4 }}
    {{- if eq $kind "relay" }}
    fedpress/relay: {{ quote $server }}
    {{- end }}
  ports:
    # Some controllers take a port that is named "https" to speak TLS.
    - { name: door, port: 8443, targetPort: door }
{{- end }}
{{- if $ingress.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: {{ include "fedpress.name" (list . "https") | quote }}
  labels: {{- include "fedpress.labels" (list . "https") | nindent 4 }}
  {{- with $ingress.annotations }}
  annotations:
    {{- range $key, $value := . }}
    {{ quote $key }}: {{ include "fedpress.string" $value }}
    {{- end }}
  {{- end }}
spec:
  {{- with $ingress.className }}
  ingressClassName: {{ include "fedpress.string" . }}
  {{- end }}
  tls:
    - hosts:
        {{- range $servers }}
        - {{ include "fedpress.doorHost" (list $ .) | quote }}
        {{- end }}
      {{- with $ingress.tlsSecret }}
      secretName: {{ include "fedpress.string" . }}
      {{- end }}
  rules:
    {{- range $servers }}
    - host: {{ include "fedpress.doorHost" (list $ .) | quote }}
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service:
                name: {{ include "fedpress.doorService" (list $ .) | quote }}
                port: { name: door }
    {{- end }}
{{- end }}
{{- end }}
