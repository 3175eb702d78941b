{{- $account := .Values.agones.serviceaccount.controller }}
{{- $subjects := list (dict "kind" "ServiceAccount" "name" $account.name "namespace" .Release.Namespace) | toJson }}
{{- $issued := include "regatta.issued" . | fromYaml }}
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
  - apiGroups: [agones.dev]
    resources: [fleets]
    verbs: [list, watch, patch, delete]
  - apiGroups: [agones.dev]
    resources: [gameserversets]
    verbs: [list, watch, create, patch, delete]
  - apiGroups: [agones.dev]
    resources: [gameservers]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [agones.dev]
    resources: [fleets/status, fleets/scale, gameserversets/status, gameserversets/scale]
    verbs: [patch]
  - apiGroups: [autoscaling.agones.dev]
    resources: [fleetautoscalers]
    verbs: [list, watch]
  - apiGroups: [autoscaling.agones.dev]
    resources: [fleetautoscalers/status]
    verbs: [patch]
  - apiGroups: [multicluster.agones.dev]
    resources: [gameserverallocationpolicies]
    verbs: [list, watch]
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
  # The history of each Fleet's templates.
  - apiGroups: [apps]
    resources: [controllerrevisions]
    verbs: [list, watch, create, patch, delete]
  # Some clusters ask this of whoever makes an object that blocks its owner's deletion.
  - apiGroups: [agones.dev]
    resources: [fleets/finalizers, gameserversets/finalizers, gameservers/finalizers]
    verbs: [update]
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch, create, delete]
  # How servers have ended, with the end of each crashed game's log.
  - apiGroups: [regatta.dev]
    resources: [gameserverrecords]
    verbs: [get, list, create, delete]
  - apiGroups: [internal.regatta.dev]
    resources: [gameserverlogs]
    verbs: [get, create]
  - apiGroups: [""]
    resources: [pods/log]
    verbs: [get]
  # What was asked of each Fleet.
  - apiGroups: [regatta.dev]
    resources: [demandrecords]
    verbs: [get, list, create, patch, delete]
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    resourceNames: [regatta]
    verbs: [list, watch, patch]
  - apiGroups: [apiregistration.k8s.io]
    resources: [apiservices]
    resourceNames: [v1.allocation.agones.dev]
    verbs: [list, watch, patch]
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
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [regatta]
    verbs: [list, watch, patch]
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
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [agones-controller-lock]
    verbs: [get, list, watch, update]
  # A right to create cannot be limited to a name.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  # To take a replica on a dead node out of the Services.
  - apiGroups: [""]
    resources: [pods/status]
    verbs: [patch]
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
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [list, watch]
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
