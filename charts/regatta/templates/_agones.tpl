{{/* Applies agones-values.yaml. */}}

{{/* Takes the root, and a dotted path. Gives the value as text, which is empty if it is not set. */}}
{{- define "regatta.valueAt" -}}
{{- $value := (index . 0).Values.AsMap }}
{{- range $key := splitList "." (index . 1) }}
  {{- $value = get (kindIs "map" $value | ternary $value dict) $key }}
{{- end }}
{{- if not (kindIs "invalid" $value) }}{{ $value }}{{ end }}
{{- end }}

{{/* Why the values cannot be installed, one reason on each line. */}}
{{- define "regatta.refusals" -}}
{{- $table := .Files.Get "agones-values.yaml" | fromYaml }}
{{- $agones := .Values.agones }}

{{- range $rule := $table.refused }}
  {{- $isLifted := and $rule.unless (include "regatta.valueAt" (list $ $rule.unless)) }}
  {{- range $path := $rule.paths }}
    {{- $text := include "regatta.valueAt" (list $ $path) }}
    {{- $matches := regexMatch ($rule.matching | default $rule.notMatching) $text }}
    {{- if and $text (not $isLifted) (eq $matches (hasKey $rule "matching")) }}
- {{ $path }}={{ $text }}: {{ $rule.why }}
    {{- end }}
  {{- end }}
{{- end }}

{{- range $part := $table.shared.parts }}
  {{- $values := get $agones $part | default dict }}
  {{- range $field := dig "install" true $values | ternary $table.shared.fields list }}
    {{- $wanted := get $values $field }}
    {{- $given := get $agones.controller $field }}
    {{- $isCovered := true }}
    {{- range $key, $entry := $wanted | default list }}
      {{- if kindIs "map" $wanted }}
        {{- $isCovered = and $isCovered (or (kindIs "invalid" $entry) (deepEqual $entry (get ($given | default dict) $key))) }}
      {{- else }}
        {{- $isCovered = and $isCovered (has $entry ($given | default list)) }}
      {{- end }}
    {{- end }}
    {{- if not $isCovered }}
- agones.{{ $part }}.{{ $field }}: the controller's Pods do that part's work; put its entries in agones.controller.{{ $field }}, or set it to null
    {{- end }}
  {{- end }}
{{- end }}

{{- range $part := concat (list "controller" "ping") $table.shared.parts }}
  {{- range $variable := (get $agones $part | default dict).env }}
    {{- with get $table.variables (toString $variable.name) }}
- agones.{{ $part }}.env: Regatta does not read {{ $variable.name }}; set {{ . }} instead
    {{- end }}
  {{- end }}
{{- end }}

{{- if eq ($agones.cloudProduct | default "auto") "auto" }}
  {{- range $table.autopilotWebhooks }}
    {{- if lookup "admissionregistration.k8s.io/v1" "MutatingWebhookConfiguration" "" . }}
- agones.cloudProduct=auto: the cluster is GKE Autopilot, which refuses Regatta's plain host ports; if it is not, set it to generic
      {{- break }}
    {{- end }}
  {{- end }}
{{- end }}
{{- end }}

{{/* The paths of the values that are set and have no effect, one on each line. */}}
{{- define "regatta.ignored" -}}
{{- $table := .Files.Get "agones-values.yaml" | fromYaml }}
{{- range $key, $value := pick .Values.AsMap "agones" "helm" "nameOverride" "fullnameOverride" }}
  {{- include "regatta.ignoredUnder" (list $table.honoured $key $value) }}
{{- end }}
{{- end }}

{{/* Takes the honoured values, a path, and the value there. */}}
{{- define "regatta.ignoredUnder" -}}
{{- $honoured := index . 0 }}
{{- $path := index . 1 }}
{{- $value := index . 2 }}
{{- if kindIs "map" $value }}
  {{- range $key, $child := $value }}
    {{- if not (has $key (get $honoured $path | default list)) }}
      {{- include "regatta.ignoredUnder" (list $honoured (print $path "." $key) $child) }}
    {{- end }}
  {{- end }}
{{- else if not (has (toJson $value) (list "null" `""` "[]")) }}
{{ $path }}
{{- end }}
{{- end }}
