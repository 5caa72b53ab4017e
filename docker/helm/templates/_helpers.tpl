{{/* These take a list of the chart's context and "root" or "relay". */}}

{{- define "fedpress.name" -}}
{{ (first .).Release.Name | trunc 48 | trimSuffix "-" }}-{{ last . }}
{{- end }}

{{- define "fedpress.labels" -}}
app.kubernetes.io/name: fedpress
app.kubernetes.io/instance: {{ (first .).Release.Name }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "fedpress.pod" -}}
automountServiceAccountToken: false
enableServiceLinks: false
terminationGracePeriodSeconds: 15
imagePullSecrets: {{ toJson (first .).Values.image.pullSecrets }}
securityContext:
  runAsNonRoot: true
  runAsUser: 10001
  fsGroup: 10001
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: { type: RuntimeDefault }
topologySpreadConstraints:
  - maxSkew: 1
    topologyKey: kubernetes.io/hostname
    whenUnsatisfiable: ScheduleAnyway
    labelSelector:
      matchLabels: {{- include "fedpress.labels" . | nindent 8 }}
{{- end }}

{{- define "fedpress.container" -}}
{{- $ := first . -}}
name: {{ last . }}
image: "{{ required "image.repository is required" $.Values.image.repository }}:{{ $.Values.image.tag | default $.Chart.AppVersion }}"
ports:
  - { name: grpc, containerPort: 7878 }
  - { name: monitor, containerPort: 7879 }
livenessProbe:
  httpGet: { path: /healthz, port: monitor }
  timeoutSeconds: 5
readinessProbe:
  httpGet: { path: /readyz, port: monitor }
  periodSeconds: 2
  timeoutSeconds: 2
  failureThreshold: 2
resources: {{ toJson (get $.Values (last .)).resources }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: { drop: [ALL] }
{{- end }}

{{/* Only pods that are ready get calls, so the root's service leads to the leader. */}}
{{- define "fedpress.service" -}}
apiVersion: v1
kind: Service
metadata:
  name: {{ include "fedpress.name" . }}
  labels: {{- include "fedpress.labels" . | nindent 4 }}
spec:
  type: {{ (get (first .).Values (last .)).service.type }}
  selector: {{- include "fedpress.labels" . | nindent 4 }}
  ports:
    - { name: grpc, port: 7878, targetPort: grpc }
{{- end }}
