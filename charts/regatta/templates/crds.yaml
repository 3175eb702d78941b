{{- /* Templates, and not crds/, so that upgrades reach them. `cargo xtask generate` writes the definitions. */}}
{{- if .Values.agones.crds.install }}
{{- $listLimit := int .Values.gameservers.lists.maxItems }}
{{- range $path, $_ := .Files.Glob "definitions/*.json" }}
  {{- /* Lists are the only things that 1000 is the most items or the maximum of. */}}
  {{- $crd := $.Files.Get $path | fromJson | toJson
        | replace `"maxItems":1000,` (printf `"maxItems":%d,` $listLimit)
        | replace `"maximum":1000,` (printf `"maximum":%d,` $listLimit)
        | fromJson }}
  {{- if and $.Values.gameservers.podPreserveUnknownFields (eq $crd.spec.group "agones.dev") }}
    {{- $fields := (first $crd.spec.versions).schema.openAPIV3Schema.properties.spec.properties }}
    {{- if ne $crd.spec.names.kind "GameServer" }}
      {{- $fields = $fields.template.properties.spec.properties }}
    {{- end }}
    {{- $_ := set $fields "template" (dict "type" "object" "x-kubernetes-preserve-unknown-fields" true) }}
  {{- end }}
  {{- if and (eq $crd.spec.names.kind "GameServer") (hasKey $.Values.gameservers "selectableFields") }}
    {{- $selectable := list }}
    {{- range $.Values.gameservers.selectableFields }}
      {{- $selectable = append $selectable (dict "jsonPath" .) }}
    {{- end }}
    {{- $_ := set (first $crd.spec.versions) "selectableFields" $selectable }}
  {{- end }}
---
apiVersion: {{ $crd.apiVersion }}
kind: {{ $crd.kind }}
metadata:
  name: {{ $crd.metadata.name }}
  labels: {{- include "regatta.labels" $ | nindent 4 }}
  annotations: {{- include "regatta.keep" $ | nindent 4 }}
spec: {{ toJson $crd.spec }}
{{- end }}
{{- end }}
