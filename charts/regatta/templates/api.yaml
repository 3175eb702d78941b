apiVersion: v1
kind: Service
metadata:
  name: regatta
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "regatta.labels" . | nindent 4 }}
spec:
  selector: {{- include "regatta.selector" . | nindent 4 }}
  ports:
    - {name: https, port: 443, targetPort: https}
---
# Regatta fills it in. It is made here so that Regatta needs no right to create Secrets.
apiVersion: v1
kind: Secret
metadata:
  name: regatta
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "regatta.labels" . | nindent 4 }}
type: Opaque
---
apiVersion: apiregistration.k8s.io/v1
kind: APIService
metadata:
  name: v1.allocation.agones.dev
  labels: {{- include "regatta.labels" . | nindent 4 }}
  {{- include "regatta.registrationAnnotations" (list . "allocationApiService") }}
spec:
  group: allocation.agones.dev
  version: v1
  groupPriorityMinimum: 1000
  versionPriority: 15
  service:
    namespace: {{ quote .Release.Namespace }}
    name: regatta
---
# Only a GameServer that a user creates or changes is admitted here, so sets, games and allocations never wait for a webhook.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: regatta
  labels: {{- include "regatta.labels" . | nindent 4 }}
  {{- include "regatta.registrationAnnotations" (list . "mutatingWebhook") }}
webhooks:
  - name: defaults.regatta.dev
    {{- include "regatta.webhook" (list . "/mutate") | nindent 4 }}
    failurePolicy: Fail
    {{- include "regatta.unlessOwnServer" . | nindent 4 }}
    rules:
      - {apiGroups: [agones.dev], apiVersions: [v1], resources: [gameservers], operations: [CREATE], scope: Namespaced}
      - {apiGroups: [agones.dev], apiVersions: [v1], resources: [fleets], operations: [CREATE, UPDATE], scope: Namespaced}
      - {apiGroups: [autoscaling.agones.dev], apiVersions: [v1], resources: [fleetautoscalers], operations: [CREATE, UPDATE], scope: Namespaced}
  - name: servers.defaults.regatta.dev
    {{- include "regatta.webhook" (list . "/mutate") | nindent 4 }}
    {{- include "regatta.serverChanges" . | nindent 4 }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: regatta
  labels: {{- include "regatta.labels" . | nindent 4 }}
  {{- include "regatta.registrationAnnotations" (list . "validatingWebhook") }}
webhooks:
  - name: validation.regatta.dev
    {{- include "regatta.webhook" (list . "/validate") | nindent 4 }}
    failurePolicy: Fail
    {{- include "regatta.unlessOwnServer" . | nindent 4 }}
    rules:
      - {apiGroups: [agones.dev], apiVersions: [v1], resources: [gameservers], operations: [CREATE], scope: Namespaced}
      - {apiGroups: [agones.dev], apiVersions: [v1], resources: [fleets, gameserversets], operations: [CREATE, UPDATE], scope: Namespaced}
      - {apiGroups: [autoscaling.agones.dev], apiVersions: [v1], resources: [fleetautoscalers], operations: [CREATE, UPDATE], scope: Namespaced}
  - name: servers.validation.regatta.dev
    {{- include "regatta.webhook" (list . "/validate") | nindent 4 }}
    {{- include "regatta.serverChanges" . | nindent 4 }}
