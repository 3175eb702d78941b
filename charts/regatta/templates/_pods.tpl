{{/* What the specs of all Regatta's Pods share. Takes the root, their values, and the name of their selector. */}}
{{- define "regatta.placement" -}}
{{- $root := index . 0 }}
{{- $pods := index . 1 }}
{{- $agones := $root.Values.agones }}
{{- /* Under the default name of either chart, the class exists only if the chart makes it. */}}
{{- $isMissing := and (not $agones.createPriorityClass) (has $agones.priorityClassName (list "regatta" "agones-system")) }}
{{- if and $agones.priorityClassName (not $isMissing) }}
priorityClassName: {{ $agones.priorityClassName }}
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
affinity: {{- include "regatta.affinity" . | nindent 2 }}
securityContext:
  runAsNonRoot: true
  seccompProfile: {type: RuntimeDefault}
{{- end }}

{{/* Takes the same. Each kind of affinity in the values replaces the chart's own, and the nodes must still fit the image. */}}
{{- define "regatta.affinity" -}}
{{- $root := index . 0 }}
{{- $given := (index . 1).affinity | default dict | deepCopy }}
{{- $affinity := include "regatta.defaultAffinity" (list $root (index . 2)) | fromYaml }}
{{- range $kind, $rules := $given }}
  {{- $_ := set $affinity $kind $rules }}
{{- end }}

{{- $needs := list
      (dict "key" "kubernetes.io/os" "operator" "In" "values" (list "linux"))
      (dict "key" "kubernetes.io/arch" "operator" "In" "values" (include "regatta.architectures" $root | fromJsonArray)) }}
{{- if $root.Values.agones.requireDedicatedNodes }}
  {{- $needs = append $needs (dict "key" "agones.dev/agones-system" "operator" "Exists") }}
{{- end }}
{{- $nodes := $affinity.nodeAffinity | default dict }}
{{- $terms := dig "requiredDuringSchedulingIgnoredDuringExecution" "nodeSelectorTerms" list $nodes }}
{{- /* A node must match one of the terms, so each gets the needs. An empty term matches no node, and stays so. */}}
{{- range $term := $terms }}
  {{- if or $term.matchExpressions $term.matchFields }}
    {{- $_ := set $term "matchExpressions" (concat ($term.matchExpressions | default list) $needs) }}
  {{- end }}
{{- end }}
{{- $terms = $terms | default (list (dict "matchExpressions" $needs)) }}
{{- $_ := set $nodes "requiredDuringSchedulingIgnoredDuringExecution" (dict "nodeSelectorTerms" $terms) }}
{{- set $affinity "nodeAffinity" $nodes | toYaml }}
{{- end }}

{{/* Takes the root, and the name of the Pods' selector. Only preferences, so that one node still runs every replica. */}}
{{- define "regatta.defaultAffinity" -}}
nodeAffinity:
  preferredDuringSchedulingIgnoredDuringExecution:
    - weight: 1
      preference:
        matchExpressions: [{key: agones.dev/agones-system, operator: Exists}]
podAntiAffinity:
  preferredDuringSchedulingIgnoredDuringExecution:
    {{- range $topology := list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
    - weight: 100
      podAffinityTerm:
        topologyKey: {{ $topology }}
        # In an upgrade, old Pods would make every node look taken, and the new ones could share one.
        matchLabelKeys: [pod-template-hash]
        labelSelector:
          matchLabels: {{- include (index $ 1) (index $ 0) | nindent 12 }}
    {{- end }}
{{- end }}

{{/* Takes the values of a disruption budget. */}}
{{- define "regatta.budget" -}}
{{- if not (kindIs "invalid" .maxUnavailable) -}}
maxUnavailable: {{ .maxUnavailable }}
{{- else -}}
minAvailable: {{ .minAvailable }}
{{- end }}
unhealthyPodEvictionPolicy: AlwaysAllow
{{- end }}

{{- define "regatta.confinement" -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}
