{{/* A Service for callers outside the cluster, up to its ports. Takes the root, its name, its values and its selector's name. */}}
{{- define "regatta.publicService" -}}
{{- $root := index . 0 }}
{{- $values := index . 2 }}
{{- $fields := list "clusterIP" "ipFamilyPolicy" "ipFamilies" }}
{{- if ne $values.serviceType "ClusterIP" }}
  {{- $fields = append $fields "externalTrafficPolicy" }}
{{- end }}
{{- if eq $values.serviceType "LoadBalancer" }}
  {{- $fields = concat $fields (list "loadBalancerIP" "loadBalancerSourceRanges") }}
{{- end -}}
apiVersion: v1
kind: Service
metadata:
  name: {{ index . 1 | quote }}
  namespace: {{ quote $root.Release.Namespace }}
  labels: {{- include "regatta.labels" $root | nindent 4 }}
  {{- with $values.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ $values.serviceType }}
  {{- range $field := $fields }}
  {{- with get $values $field }}
  {{ $field }}: {{ toJson . }}
  {{- end }}
  {{- end }}
  selector: {{- include (index . 3) $root | nindent 4 }}
{{- end }}

{{/* One of its ports. Takes the Service's values, the port's values, and the port's other fields. */}}
{{- define "regatta.publicPort" -}}
{{- $values := index . 1 }}
{{- $port := merge (dict "port" $values.port) (index . 2) }}
{{- if and $values.nodePort (eq (index . 0).serviceType "NodePort") }}
  {{- $_ := set $port "nodePort" $values.nodePort }}
{{- end }}
{{- with $values.appProtocol }}
  {{- $_ := set $port "appProtocol" . }}
{{- end }}
{{- toJson $port }}
{{- end }}
