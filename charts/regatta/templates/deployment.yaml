{{- $agones := .Values.agones }}
{{- $controller := $agones.controller }}
{{- $roles := ternary (dict "multicluster.agones.dev/role" "allocator") dict $agones.allocator.install }}
{{- if $controller.replicas }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: regatta
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "regatta.labels" . | nindent 4 }}
spec:
  replicas: {{ $controller.replicas }}
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: {{- include "regatta.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- merge (include "regatta.selector" . | fromYaml) (include "regatta.labels" . | fromYaml) $roles $controller.labels | toYaml | nindent 8 }}
      {{- $scrape := dict "prometheus.io/scrape" "true" "prometheus.io/port" "8080" "prometheus.io/path" "/metrics" }}
      {{- $isFound := and $agones.metrics.prometheusEnabled $agones.metrics.prometheusServiceDiscovery }}
      {{- with merge (dict) $controller.annotations (ternary $scrape dict $isFound) }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ $agones.serviceaccount.controller.name }}
      {{- include "regatta.placement" (list . $controller "regatta.selector") | trim | nindent 6 }}
      containers:
        - name: regatta
          image: {{ include "regatta.image" (list . $agones.image.controller) | quote }}
          imagePullPolicy: {{ $agones.image.controller.pullPolicy }}
          args:
            - cluster
            - --namespace={{ .Release.Namespace }}
            - --sdk-service-account={{ $agones.serviceaccount.sdk.name }}
            - --sidecar-image={{ include "regatta.image" (list . $agones.image.sdk) }}
            - {{ print "--sidecar-resources=" (include "regatta.sidecarResources" .) | squote }}
            {{- if $agones.image.sdk.alwaysPull }}
            - --sidecar-always-pull
            {{- end }}
            {{- if .Values.certificate.secretName }}
            - --tls-secret={{ .Values.certificate.secretName }}
            {{- else }}
            - --certificate-lifetime={{ .Values.certificate.lifetime }}
            {{- end }}
            {{- include "regatta.portRanges" . | trim | nindent 12 }}
            {{- if $agones.allocator.install }}
            {{- include "regatta.allocatorFlags" . | nindent 12 }}
            {{- end }}
          env:
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: POD_IP
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
            - name: RUST_LOG
              value: warn,regatta={{ $controller.logLevel }}
            {{- with $controller.env }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - {name: https, containerPort: 8081}
            - {name: health, containerPort: 8080}
            {{- if $agones.allocator.install }}
            - {name: allocator, containerPort: 8443}
            {{- end }}
          livenessProbe:
            httpGet: {path: /live, port: health}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /ready, port: health}
            periodSeconds: 2
            failureThreshold: 2
            timeoutSeconds: 2
          {{- with $controller.resources }}
          resources: {{- toYaml . | nindent 12 }}
          {{- end }}
          {{- include "regatta.confinement" . | nindent 10 }}
{{- end }}
{{- if gt (int $controller.replicas) 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: regatta
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "regatta.labels" . | nindent 4 }}
spec:
  {{- if hasKey $controller.pdb "maxUnavailable" }}
  maxUnavailable: {{ $controller.pdb.maxUnavailable }}
  {{- else }}
  minAvailable: {{ $controller.pdb.minAvailable }}
  {{- end }}
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "regatta.selector" . | nindent 6 }}
{{- end }}
{{- if and $agones.createPriorityClass $agones.priorityClassName }}
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: {{ $agones.priorityClassName }}
  labels: {{- include "regatta.labels" . | nindent 4 }}
description: Puts Regatta ahead of the games that it runs.
value: 1000000
# Making room by evicting a game would end a match.
preemptionPolicy: Never
{{- end }}
