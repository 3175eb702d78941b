{{- $allocator := .Values.agones.allocator }}
{{- if $allocator.install }}
{{- $service := $allocator.service }}
{{- $issued := include "regatta.issued" . | fromYaml }}
{{- $system := .Release.Namespace }}

{{- /* Each port leads to the one that serves both protocols. */}}
{{- $ports := list }}
{{- if $service.http.enabled }}
  {{- $ports = list $service.http }}
{{- end }}
{{- if and $service.grpc.enabled (not (and $ports (eq (int $service.grpc.port) (int $service.http.port)))) }}
  {{- $ports = append $ports $service.grpc }}
{{- end }}
{{- if not $ports }}
  {{- fail "the allocator needs service.http.enabled or service.grpc.enabled; or set agones.allocator.install=false" }}
{{- end }}
{{- if ne (empty $allocator.tlsCert) (empty $allocator.tlsKey) }}
  {{- fail "agones.allocator.tlsCert and tlsKey go together" }}
{{- end }}
{{- if and $allocator.tlsCert $allocator.generateTLS }}
  {{- fail "agones.allocator.tlsCert needs generateTLS=false" }}
{{- end }}
{{ include "regatta.publicService" (list . $service.name $service "regatta.selector") }}
  ports:
    {{- range $ports }}
    - {{ include "regatta.publicPort" (list $service . (dict "name" .portName "targetPort" "allocator" "protocol" "TCP")) }}
    {{- end }}

{{- if not $allocator.disableSecretCreation }}
---
{{ include "regatta.secret" (list . $system "allocator-client-ca" $allocator.clientCAs) }}
{{- /* Helm would delete the pair that Agones' chart made, whatever it holds by now. */}}
{{- $stored := lookup "v1" "Secret" $system "allocator-tls" }}
{{- $isInherited := or (dig "metadata" "labels" "chart" "" $stored | hasPrefix "agones-") (dig "metadata" "annotations" "regatta.dev/inherited" "" $stored) }}
{{- if or $issued.server $allocator.tlsCert $isInherited }}
{{- $isGiven := not (empty $allocator.tlsCert) }}
---
{{ include "regatta.secret" (list . $system "allocator-tls" (ternary (dict "tls.crt" $allocator.tlsCert "tls.key" $allocator.tlsKey) dict $isGiven)) }}
---
{{ include "regatta.secret" (list . $system "allocator-tls-ca" (ternary (dict "tls-ca.crt" $allocator.tlsCert) dict $isGiven)) }}
{{- end }}
{{- end }}
{{- range $issued.clients }}
---
{{ include "regatta.secret" (list $ . "allocator-client.default" dict) }}
{{- end }}
{{- end }}
