{{/* A value as a quoted string. Helm reads a name such as 20240101 as a number, and `quote` would
     make that "2.0240101e+07". */}}
{{- define "fedpress.string" -}}
{{ kindIs "string" . | ternary . (toJson .) | quote }}
{{- end }}

{{/* The others take a list of the chart's context and a part, such as "root" or "relay". */}}

{{- define "fedpress.name" -}}
{{ (first .).Release.Name | replace "." "-" | trunc 48 | trimSuffix "-" }}-{{ last . }}
{{- end }}

{{/* Unlike other names, a service's must start with a letter. */}}
{{- define "fedpress.serviceName" -}}
{{- $name := include "fedpress.name" . -}}
{{ regexMatch "^[a-z]" $name | ternary "" "fl-" }}{{ $name }}
{{- end }}

{{- define "fedpress.labels" -}}
app.kubernetes.io/name: fedpress
app.kubernetes.io/instance: {{ quote (first .).Release.Name }}
app.kubernetes.io/component: {{ last . | quote }}
{{- end }}

{{- define "fedpress.pod" -}}
automountServiceAccountToken: false
enableServiceLinks: false
terminationGracePeriodSeconds: 15
imagePullSecrets:
  {{- range (first .).Values.image.pullSecrets }}
  - name: {{ include "fedpress.string" .name }}
  {{- else }} []
  {{- end }}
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
{{- $repository := required "image.repository is required" $.Values.image.repository -}}
{{- $tag := $.Values.image.tag | default $.Chart.AppVersion | include "fedpress.string" | trimAll "\"" -}}
name: {{ last . | quote }}
image: {{ printf "%v:%s" $repository $tag | quote }}
ports:
  - { name: grpc, containerPort: 7878 }
  - { name: monitor, containerPort: 7879 }
  {{- if $.Values.https.enabled }}
  - { name: door, containerPort: 8443 }
  {{- end }}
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

{{/* These beat the job file, so they leave out the sizes that it states. */}}
{{- define "fedpress.environment" -}}
{{- $job := fromToml (toString (first .).Values.job) -}}
{{- $isRelay := eq (last .) "relay" -}}
{{- /* This is both IP versions, or whichever one the pod has. */ -}}
- { name: FEDPRESS_SERVER__LISTEN, value: "[::]:7878" }
- { name: FEDPRESS_SERVER__MONITOR, value: "[::]:7879" }
{{- if not (dig "limits" "connections" nil $job) }}
- { name: FEDPRESS_LIMITS__CONNECTIONS, value: {{ include "fedpress.connections" . | quote }} }
{{- end }}
{{- /* A relay does not take [server] from the job. */}}
{{- if or $isRelay (not (dig "server" "threads" nil $job)) }}
{{- with include "fedpress.threads" . }}
- { name: FEDPRESS_SERVER__THREADS, value: {{ quote . }} }
{{- end }}
{{- end }}
{{- end }}

{{/* Only pods that are ready get calls, so the root's service leads to the leader. */}}
{{- define "fedpress.service" -}}
apiVersion: v1
kind: Service
metadata:
  name: {{ include "fedpress.serviceName" . | quote }}
  labels: {{- include "fedpress.labels" . | nindent 4 }}
spec:
  type: {{ (get (first .).Values (last .)).service.type | quote }}
  selector: {{- include "fedpress.labels" . | nindent 4 }}
  ports:
    - { name: grpc, port: 7878, targetPort: grpc }
{{- end }}
