{{/* What Regatta issues certificates for, as YAML: `server`, and the namespaces of `clients`. */}}
{{- define "regatta.issued" -}}
{{- $allocator := .Values.agones.allocator }}
{{- $hasSecrets := and $allocator.install (not $allocator.disableSecretCreation) -}}
server: {{ and $hasSecrets $allocator.generateTLS }}
clients: {{ ternary .Values.gameservers.namespaces list (and $hasSecrets $allocator.generateClientTLS) | toJson }}
{{- end }}

{{- define "regatta.allocatorFlags" -}}
{{- $allocator := .Values.agones.allocator }}
{{- $issued := include "regatta.issued" . | fromYaml -}}
- --allocator-port={{ (include "regatta.ports" . | fromYaml).allocator }}
- --allocator-tls={{ $allocator.disableTLS | ternary "off" ($allocator.disableMTLS | ternary "server" "mutual") }}
- --unallocated-status-code={{ $allocator.service.http.unallocatedStatusCode }}
{{- if $issued.server }}
- --allocator-certificate-for={{ $allocator.service.name }}
{{- end }}
{{- range $issued.clients }}
- --allocator-client-in={{ . }}
{{- end }}
{{- end }}

{{/*
Takes the root, the namespace, the name, and the entries. Without any, Regatta or the user fills it.

What Agones' chart put into a Secret is carried on, or an upgrade from that chart would lock the matchmakers out.
Those entries are listed in an annotation, so that one which leaves the values still leaves the Secret.
*/}}
{{- define "regatta.secret" -}}
{{- $given := index . 3 }}
{{- $stored := lookup "v1" "Secret" (index . 1) (index . 2) }}
{{- $isAgones := dig "metadata" "labels" "chart" "" $stored | hasPrefix "agones-" }}
{{- $listed := dig "metadata" "annotations" "regatta.dev/inherited" "" $stored | splitList "," }}
{{- $data := dict }}
{{- range $name, $encoded := $stored.data }}
  {{- if and (or $isAgones (has $name $listed)) (not (hasKey $given $name)) }}
    {{- $_ := set $data $name $encoded }}
  {{- end }}
{{- end -}}
apiVersion: v1
kind: Secret
metadata:
  name: {{ index . 2 }}
  namespace: {{ index . 1 | quote }}
  labels: {{- include "regatta.labels" (index . 0) | nindent 4 }}
  {{- with $data }}
  annotations:
    regatta.dev/inherited: {{ keys . | sortAlpha | join "," | quote }}
  {{- end }}
type: {{ $stored.type | default "Opaque" }}
{{- range $name, $pem := $given }}
  {{- $_ := set $data $name (b64enc $pem) }}
{{- end }}
{{- with $data }}
data: {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}
