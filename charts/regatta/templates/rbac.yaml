{{- $account := .Values.agones.serviceaccount.controller }}
{{- $subjects := list (dict "kind" "ServiceAccount" "name" $account.name "namespace" .Release.Namespace) | toJson }}
{{- $issued := include "regatta.issued" . | fromYaml }}
{{- $rules := .Files.Get "rules.yaml" | fromYaml }}
{{- if .Values.agones.registerServiceAccounts }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $account.name }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "regatta.labels" . | nindent 4 }}
  {{- with $account.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}
{{- if .Values.agones.rbacEnabled }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: regatta
  labels: {{- include "regatta.labels" . | nindent 4 }}
rules:
  {{- toYaml $rules.cluster | nindent 2 }}
  {{- /* A rule with no names would cover every Secret. */}}
  {{- with .Values.multiCluster.secretNames }}
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: {{ toJson . }}
    verbs: [get]
  {{- end }}
  {{- if $issued.clients }}
  # Not by a Role in each game namespace: deleting one would then keep Regatta from starting.
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [allocator-client.default]
    verbs: [list, watch, patch]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: regatta
  labels: {{- include "regatta.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: regatta}
subjects: {{ $subjects }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: regatta
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "regatta.labels" . | nindent 4 }}
rules:
  {{- toYaml $rules.ownNamespace | nindent 2 }}
  {{- with .Values.certificate.secretName }}
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [{{ quote . }}]
    verbs: [list, watch]
  {{- end }}
  {{- if .Values.agones.allocator.install }}
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [allocator-tls, allocator-client-ca]
    verbs: [list, watch]
  {{- end }}
  {{- if $issued.server }}
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [allocator-tls, allocator-tls-ca]
    verbs: [list, watch, patch]
  - apiGroups: [""]
    resources: [services]
    resourceNames: [{{ quote .Values.agones.allocator.service.name }}]
    verbs: [list, watch]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: regatta
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "regatta.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: regatta}
subjects: {{ $subjects }}
---
# To see which nodes have gone silent.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: regatta-node-leases
  namespace: kube-node-lease
  labels: {{- include "regatta.labels" . | nindent 4 }}
rules:
  {{- toYaml $rules.nodeLeases | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: regatta-node-leases
  namespace: kube-node-lease
  labels: {{- include "regatta.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: regatta-node-leases}
subjects: {{ $subjects }}
---
# To read how the API server identifies itself.
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: regatta-authentication-reader
  namespace: kube-system
  labels: {{- include "regatta.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: extension-apiserver-authentication-reader}
subjects: {{ $subjects }}
{{- end }}
