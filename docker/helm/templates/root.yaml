{{- $root := list . "root" }}
{{- $name := include "fedpress.name" $root }}
{{- $isShared := gt (int .Values.root.replicas) 1 }}
{{- if and $isShared (not .Values.etcd.endpoints) }}
{{- fail "more than one root.replicas need etcd.endpoints" }}
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ quote $name }}
  labels: {{- include "fedpress.labels" $root | nindent 4 }}
data:
  job.toml: {{ required "job is required: --set-file job=job.toml" .Values.job | toJson }}
{{- if not .Values.root.storage.existingClaim }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ quote $name }}
  labels: {{- include "fedpress.labels" $root | nindent 4 }}
  annotations:
    helm.sh/resource-policy: keep
spec:
  accessModes: [{{ ternary "ReadWriteMany" "ReadWriteOnce" $isShared }}]
  {{- with .Values.root.storage.className }}
  storageClassName: {{ include "fedpress.string" . }}
  {{- end }}
  resources:
    requests:
      storage: {{ include "fedpress.string" .Values.root.storage.size }}
{{- end }}
---
{{ include "fedpress.service" $root }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ quote $name }}
  labels: {{- include "fedpress.labels" $root | nindent 4 }}
spec:
  replicas: {{ .Values.root.replicas }}
  # A standby is never ready, so a rolling update would wait for ever.
  strategy: { type: Recreate }
  selector:
    matchLabels: {{- include "fedpress.labels" $root | nindent 6 }}
  template:
    metadata:
      labels: {{- include "fedpress.labels" $root | nindent 8 }}
      annotations:
        checksum/job: {{ sha256sum .Values.job | quote }}
    spec:
      {{- include "fedpress.pod" $root | nindent 6 }}
      containers:
        - {{- include "fedpress.container" $root | nindent 10 }}
          args: [serve, job.toml]
          env:
            {{- include "fedpress.environment" $root | nindent 12 }}
            {{- if .Values.https.enabled }}
            {{- include "fedpress.doorEnvironment" (list . "root") | nindent 12 }}
            {{- end }}
            - { name: FEDPRESS_SERVER__ADDRESS, value: "{{ include "fedpress.serviceName" $root }}:7878" }
            - { name: FEDPRESS_CLUSTER__NAME, value: "{{ .Release.Namespace }}/{{ .Release.Name }}" }
            - { name: FEDPRESS_CLUSTER__ETCD, value: {{ toJson .Values.etcd.endpoints | quote }} }
            {{- if .Values.etcd.tlsSecret }}
            - { name: FEDPRESS_CLUSTER__ETCD_CA, value: etcd/ca.crt }
            - { name: FEDPRESS_CLUSTER__ETCD_CERTIFICATE, value: etcd/tls.crt }
            - { name: FEDPRESS_CLUSTER__ETCD_KEY, value: etcd/tls.key }
            {{- end }}
          volumeMounts:
            - { name: job, mountPath: /job/job.toml, subPath: job.toml, readOnly: true }
            - { name: model, mountPath: /job/model, readOnly: true }
            - { name: tls, mountPath: /job/tls, readOnly: true }
            - { name: state, mountPath: /state }
            {{- if .Values.etcd.tlsSecret }}
            - { name: etcd, mountPath: /job/etcd, readOnly: true }
            {{- end }}
      volumes:
        - name: job
          configMap: { name: {{ quote $name }} }
        - name: model
          {{- if not .Values.modelVolume }}{{ fail "modelVolume is required" }}{{ end }}
          {{- toYaml .Values.modelVolume | nindent 10 }}
        - name: tls
          secret: { secretName: {{ include "fedpress.string" .Values.tlsSecret }}, defaultMode: 0440 }
        - name: state
          persistentVolumeClaim: { claimName: {{ .Values.root.storage.existingClaim | default $name | include "fedpress.string" }} }
        {{- with .Values.etcd.tlsSecret }}
        - name: etcd
          secret: { secretName: {{ include "fedpress.string" . }}, defaultMode: 0440 }
        {{- end }}
