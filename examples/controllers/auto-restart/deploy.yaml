# Apply this in the games' namespace. It watches that one alone, so a Role is enough.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: auto-restart
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: auto-restart
rules:
  - apiGroups: [agones.dev]
    resources: [gameservers]
    verbs: [get, list, watch, create, delete]
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: auto-restart
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: auto-restart
subjects:
  - kind: ServiceAccount
    name: auto-restart
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: auto-restart
spec:
  replicas: 1
  selector:
    matchLabels:
      app: auto-restart
  template:
    metadata:
      labels:
        app: auto-restart
    spec:
      serviceAccountName: auto-restart
      containers:
        - name: auto-restart
          image: localhost/auto-restart:0.1.0
          args: [--cooldown=5m, --namespace=$(NAMESPACE), "--listen=0.0.0.0:8080"]
          env:
            - name: NAMESPACE
              valueFrom:
                fieldRef:
                  fieldPath: metadata.namespace
          ports:
            - name: metrics
              containerPort: 8080
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 2
          resources:
            requests: {cpu: 10m, memory: 32Mi}
            limits: {cpu: 500m, memory: 256Mi}
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
