{{- /* What running games need. All of it stays when the chart is removed. */}}
{{- $agones := .Values.agones }}
{{- $account := $agones.serviceaccount.sdk }}
{{- if $agones.rbacEnabled }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $account.name }}
  labels: {{- include "regatta.labels" . | nindent 4 }}
  annotations: {{- include "regatta.keep" . | nindent 4 }}
rules:
  {{- toYaml (.Files.Get "rules.yaml" | fromYaml).sidecar | nindent 2 }}
{{- end }}
{{- range $namespace := .Values.gameservers.namespaces }}
{{- if $agones.registerServiceAccounts }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $account.name }}
  namespace: {{ quote $namespace }}
  labels: {{- include "regatta.labels" $ | nindent 4 }}
  annotations: {{- merge (include "regatta.keep" $ | fromYaml) (get $account.annotations $namespace | default dict) | toYaml | nindent 4 }}
{{- end }}
{{- if $agones.rbacEnabled }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $account.name }}-access
  namespace: {{ quote $namespace }}
  labels: {{- include "regatta.labels" $ | nindent 4 }}
  annotations: {{- include "regatta.keep" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $account.name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $account.name }}, namespace: {{ quote $namespace }}}
{{- end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: agones-gameserver-safe-to-evict-false
  namespace: {{ quote $namespace }}
  labels: {{- include "regatta.labels" $ | nindent 4 }}
  annotations: {{- include "regatta.keep" $ | nindent 4 }}
spec:
  maxUnavailable: 0%
  selector:
    matchLabels:
      agones.dev/safe-to-evict: "false"
{{- end }}
