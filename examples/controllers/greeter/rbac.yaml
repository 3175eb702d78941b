# The account of the controller, in the namespace `controllers`. The tests run under these rules.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: greeter
  namespace: controllers
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: greeter
rules:
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, list, watch]
  - apiGroups: [greeter.regatta.dev]
    resources: [greetings]
    verbs: [list, watch]
  - apiGroups: [greeter.regatta.dev]
    resources: [greetings/status]
    verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: greeter
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: greeter
subjects:
  - kind: ServiceAccount
    name: greeter
    namespace: controllers
