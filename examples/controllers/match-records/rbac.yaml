# The account of the controller, in the namespace `controllers`. The tests run under these rules.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: match-records
  namespace: controllers
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: match-records
rules:
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [list, watch, create, patch, delete]
  - apiGroups: [agones.dev]
    resources: [gameservers]
    verbs: [get, list, watch]
  - apiGroups: [agones.dev]
    resources: [gameservers/finalizers]
    verbs: [update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: match-records
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: match-records
subjects:
  - kind: ServiceAccount
    name: match-records
    namespace: controllers
