{{/* These take a list of the chart's context and a server: "root", or a relay's number. */}}

{{- define "fedpress.doorService" -}}
{{- $suffix := kindIs "string" (last .) | ternary "root-https" (printf "relay-%v" (last .)) -}}
{{ include "fedpress.serviceName" (list (first .) $suffix) }}
{{- end }}

{{- define "fedpress.doorHost" -}}
{{- $values := (first .).Values -}}
{{- $host := required "https.host is required with https.enabled" $values.https.host -}}
{{- $relayHosts := $values.https.relayHosts -}}
{{- if kindIs "string" (last .) -}}
{{ $host }}
{{- else if not $relayHosts -}}
relay-{{ last . }}.{{ $host }}
{{- else if and (eq (len $relayHosts) (int $values.relay.replicas)) (eq (len $relayHosts) (len (without (uniq $relayHosts) $host))) -}}
{{ index $relayHosts (last .) }}
{{- else -}}
{{ fail "https.relayHosts needs a host of its own for each of relay.replicas" }}
{{- end }}
{{- end }}

{{/* What the job's [https] states stands. A relay does not take that table from the root, so it
     gets it here, with a URL of its own. */}}
{{- define "fedpress.doorEnvironment" -}}
{{- $values := (first .).Values -}}
{{- $hasIngress := $values.https.ingress.enabled -}}
{{- $stated := fromToml (toString $values.job) | dig "https" dict -}}
{{- $url := printf "https://%s%s" (include "fedpress.doorHost" .) (ternary "" ":8443" $hasIngress) -}}
{{- $settings := dict "url" $url -}}
{{- if $hasIngress }}{{ $_ := set $settings "tls" false }}{{ end -}}
{{- $isRoot := kindIs "string" (last .) -}}
{{- range $key, $value := $stated -}}
{{- if $isRoot }}{{ $_ := unset $settings $key }}
{{- else if ne $key "url" }}{{ $_ := set $settings $key $value }}
{{- end -}}
{{- end -}}
- { name: FEDPRESS_SERVER__HTTPS, value: "[::]:8443" }
{{- range $key, $value := $settings }}
- { name: FEDPRESS_HTTPS__{{ upper $key }}, value: {{ include "fedpress.string" $value }} }
{{- end }}
{{- end }}
