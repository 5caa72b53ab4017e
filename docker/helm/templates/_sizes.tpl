{{/* A Kubernetes quantity, such as 500m, 1.5Gi or 2e9, as a plain number. */}}
{{- define "fedpress.quantity" -}}
{{- $text := toString . -}}
{{- $suffix := regexFind "[a-zA-Z]*$" $text -}}
{{- $units := dict "" 1 "m" 1e-3 "k" 1e3 "M" 1e6 "G" 1e9 "T" 1e12 "Ki" 1024 "Mi" 1048576 "Gi" 1073741824 "Ti" 1099511627776 -}}
{{- $number := mulf (trimSuffix $suffix $text) (get $units $suffix | default 0) -}}
{{- if le $number 0.0 }}{{ fail (printf "resources: expected a quantity such as 500m or 2Gi, got %q" $text) }}{{ end -}}
{{ $number }}
{{- end }}

{{/* These take a list of the chart's context and "root" or "relay". */}}

{{/* A thread for each CPU of the pod's limit, or else of its request; nothing if it has neither. */}}
{{- define "fedpress.threads" -}}
{{- $resources := (get (first .).Values (last .)).resources -}}
{{- with (($resources).limits).cpu | default (($resources).requests).cpu -}}
{{ include "fedpress.quantity" . | ceil | int | min 1024 }}
{{- end }}
{{- end }}

{{/* As many as fit the pod's memory limit, at the 133 KiB of docs/explanation/benchmarks.md. They get three
     quarters of what transfers and the program itself leave, and an eighth in a very small pod.
     Without a limit this is the server's default, since a relay would take on the root's. */}}
{{- define "fedpress.connections" -}}
{{- with (((get (first .).Values (last .)).resources).limits).memory -}}
{{- $limitMib := divf (include "fedpress.quantity" .) 1048576 -}}
{{- $transferMib := fromToml (toString (first $).Values.job) | dig "limits" "transfer_mib" 128 -}}
{{- $shareMib := maxf (subf $limitMib $transferMib 128 | mulf 0.75) (divf $limitMib 8) -}}
{{ divf (mulf $shareMib 1024) 133 | int | max 1 }}
{{- else -}}
20000
{{- end }}
{{- end }}
