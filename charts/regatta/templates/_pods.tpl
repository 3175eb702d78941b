{{/* What the specs of all Regatta's Pods share. Takes the root, their values, and the name of their selector. */}}
{{- define "regatta.placement" -}}
{{- $root := index . 0 }}
{{- $pods := index . 1 }}
{{- $selector := index . 2 }}
{{- $agones := $root.Values.agones }}
{{- with $agones.priorityClassName }}
priorityClassName: {{ . }}
{{- end }}
{{- with $agones.image.controller.pullSecret }}
imagePullSecrets:
  - name: {{ . }}
{{- end }}
{{- range $field := list "nodeSelector" "tolerations" "topologySpreadConstraints" }}
{{- with get $pods $field }}
{{ $field }}: {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}
affinity:
  nodeAffinity:
    {{- if $agones.requireDedicatedNodes }}
    requiredDuringSchedulingIgnoredDuringExecution:
      nodeSelectorTerms:
        - matchExpressions: [{key: agones.dev/agones-system, operator: Exists}]
    {{- else }}
    preferredDuringSchedulingIgnoredDuringExecution:
      - weight: 1
        preference:
          matchExpressions: [{key: agones.dev/agones-system, operator: Exists}]
    {{- end }}
  # Preferred, so that a cluster of one node still runs every replica.
  podAntiAffinity:
    preferredDuringSchedulingIgnoredDuringExecution:
      {{- range $topology := list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
      - weight: 100
        podAffinityTerm:
          topologyKey: {{ $topology }}
          labelSelector:
            matchLabels: {{- include $selector $root | nindent 14 }}
      {{- end }}
securityContext:
  runAsNonRoot: true
  seccompProfile: {type: RuntimeDefault}
{{- end }}

{{- define "regatta.confinement" -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}
