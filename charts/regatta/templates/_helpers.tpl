{{/* Names are fixed: the CRDs and the APIService allow one installation in a cluster anyway. */}}

{{- define "regatta.selector" -}}
app.kubernetes.io/name: regatta
agones.dev/role: controller
{{- end }}

{{- define "regatta.labels" -}}
app.kubernetes.io/name: regatta
app.kubernetes.io/instance: {{ .Release.Name }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* For what running games need. Removing the chart must not end a match. */}}
{{- define "regatta.keep" -}}
helm.sh/resource-policy: keep
argocd.argoproj.io/sync-options: Delete=false
{{- end }}

{{/* Takes the root, and one image's values. */}}
{{- define "regatta.image" -}}
{{- $root := index . 0 }}
{{- $image := index . 1 }}
{{- $all := $root.Values.agones.image -}}
{{ $all.registry }}/{{ $image.name }}:{{ $image.tag | default $all.tag | default $root.Chart.AppVersion }}
{{- end }}

{{/* As JSON. Here and below, the fallbacks are for `--reuse-values`, which brings an older chart's defaults. */}}
{{- define "regatta.architectures" -}}
{{ .Values.architectures | default (list "amd64") | toJson }}
{{- end }}

{{- define "regatta.isOnHostNetwork" -}}
{{ if dig "extensions" "hostNetwork" false .Values.agones }}true{{ end }}
{{- end }}

{{/* A replica's ports, as YAML, by name. Agones has them in Pods of their own, where they may be equal. */}}
{{- define "regatta.ports" -}}
{{- $agones := .Values.agones }}
{{- $ports := dict
      "https" (dig "extensions" "webhooks" "port" 8081 $agones | int)
      "health" (dig "extensions" "http" "port" 8080 $agones | int) }}
{{- if $agones.allocator.install }}
  {{- $service := $agones.allocator.service }}
  {{- $http := $service.http.targetPort | default 8443 | int }}
  {{- $grpc := $service.grpc.targetPort | default 8443 | int }}
  {{- $_ := set $ports "allocator" ($service.http.enabled | ternary $http $grpc) }}
  {{- if and $service.http.enabled $service.grpc.enabled (ne $http $grpc) (eq (toString $service.clusterIP) "None") }}
    {{- fail "agones.allocator.service.grpc.targetPort must equal http.targetPort: one port serves both, and a headless Service maps none" }}
  {{- end }}
{{- end }}
{{- if ne (values $ports | uniq | len) (len $ports) }}
  {{- fail "agones.extensions.webhooks.port, agones.extensions.http.port and the allocator's targetPort must differ: one Pod serves all three" }}
{{- end }}
{{- toYaml $ports }}
{{- end }}

{{/*
Takes the root, and the key of a webhook configuration's or the APIService's values.
Regatta writes the caBundle itself, so what asks another program to inject one is left out.
*/}}
{{- define "regatta.registrationAnnotations" -}}
{{- $agones := (index . 0).Values.agones }}
{{- $given := dig "extensions" (index . 1) "annotations" dict $agones | default (dig "controller" (index . 1) "annotations" dict $agones) }}
{{- $kept := dict }}
{{- range $key, $value := $given }}
  {{- if not (regexMatch "/inject-(ca|apiserver-ca)" $key) }}
    {{- $_ := set $kept $key $value }}
  {{- end }}
{{- end }}
{{- with $kept }}
  annotations: {{- toYaml . | nindent 4 }}
{{- end }}
{{- end }}

{{- define "regatta.sidecarResources" -}}
{{- $sdk := .Values.agones.image.sdk }}
{{- $resources := dict }}
{{- range $field, $suffix := dict "requests" "Request" "limits" "Limit" }}
  {{- range $resource := list "cpu" "memory" }}
    {{- $amount := get $sdk (print $resource $suffix) }}
    {{- if and $amount (ne (toString $amount) "0") }}
      {{- $resources = merge $resources (dict $field (dict $resource $amount)) }}
    {{- end }}
  {{- end }}
{{- end }}
{{- toJson $resources }}
{{- end }}

{{/* The flags for all port ranges, as a YAML list. A bad range fails here, and not in a crashing Pod. */}}
{{- define "regatta.portRanges" -}}
{{- $games := .Values.gameservers }}
{{- $ranges := merge (dict "default" (list $games.minPort $games.maxPort)) $games.additionalPortRanges }}
{{- range $name, $range := $ranges }}
  {{- if gt (int (first $range)) (int (last $range)) }}
    {{- fail (printf "the port range %q must give its lower port first" $name) }}
  {{- end }}
  {{- range $otherName, $other := omit $ranges $name }}
    {{- if and (le (int (first $range)) (int (last $other))) (le (int (first $other)) (int (last $range))) }}
      {{- fail (printf "the port ranges %q and %q overlap" $name $otherName) }}
    {{- end }}
  {{- end }}
- --port-range={{ $name }}={{ first $range }}-{{ last $range }}
{{- end }}
{{- end }}

{{/* Takes the root, and the path. Regatta adds the caBundle itself, so the chart renders the same each time. */}}
{{- define "regatta.webhook" -}}
admissionReviewVersions: [v1]
sideEffects: None
clientConfig:
  service:
    namespace: {{ quote (index . 0).Release.Namespace }}
    name: regatta
    path: {{ index . 1 }}
{{- end }}

{{- define "regatta.account" -}}
system:serviceaccount:{{ .Release.Namespace }}:{{ .Values.agones.serviceaccount.controller.name }}
{{- end }}

{{- /*
Regatta fills in and checks a set's servers itself, so they wait for no webhook. Only defaults set `status.eviction`,
so the servers that a replica of the last release makes during an upgrade still get theirs from the webhook.
*/}}
{{- define "regatta.unlessOwnServer" -}}
matchConditions:
  - name: not-made-by-a-set
    expression: {{ printf "request.userInfo.username != '%s' || object.kind != 'GameServer' || !has(object.status) || !has(object.status.eviction)" (include "regatta.account" .) | quote }}
{{- end }}

{{- /* Someone's change to a server's spec. Allocations and games change none, so they never wait for this webhook. */}}
{{- define "regatta.serverChanges" -}}
failurePolicy: Ignore
rules:
  - {apiGroups: [agones.dev], apiVersions: [v1], resources: [gameservers], operations: [UPDATE], scope: Namespaced}
matchConditions:
  - name: changed-by-a-user
    expression: {{ printf "request.userInfo.username != '%s' && object.spec != oldObject.spec" (include "regatta.account" .) | quote }}
{{- end }}
