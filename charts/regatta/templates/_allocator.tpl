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
- --allocator-port=8443
- --allocator-tls={{ $allocator.disableTLS | ternary "off" ($allocator.disableMTLS | ternary "server" "mutual") }}
- --unallocated-status-code={{ $allocator.service.http.unallocatedStatusCode }}
{{- if $issued.server }}
- --allocator-certificate-for={{ $allocator.service.name }}
{{- end }}
{{- range $issued.clients }}
- --allocator-client-in={{ . }}
{{- end }}
{{- end }}

{{/* Takes the root, the namespace, the name, and the entries. Without any, Regatta or the user fills it. */}}
{{- define "regatta.secret" -}}
apiVersion: v1
kind: Secret
metadata:
  name: {{ index . 2 }}
  namespace: {{ index . 1 | quote }}
  labels: {{- include "regatta.labels" (index . 0) | nindent 4 }}
type: Opaque
{{- with index . 3 }}
data:
  {{- range $name, $pem := . }}
  {{ quote $name }}: {{ b64enc $pem | quote }}
  {{- end }}
{{- end }}
{{- end }}
