{{- $agones := .Values.agones }}
{{- $controller := $agones.controller }}
{{- $roles := ternary (dict "multicluster.agones.dev/role" "allocator") dict $agones.allocator.install }}
{{- $ports := include "regatta.ports" . | fromYaml }}
{{- $isOnHostNetwork := include "regatta.isOnHostNetwork" . }}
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
    {{- if $isOnHostNetwork }}
    # A node has the ports for one replica, and there may be no spare node.
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
    {{- else }}
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
    {{- end }}
  selector:
    matchLabels: {{- include "regatta.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- merge (include "regatta.selector" . | fromYaml) (include "regatta.labels" . | fromYaml) $roles $controller.labels | toYaml | nindent 8 }}
      {{- $scrape := dict "prometheus.io/scrape" "true" "prometheus.io/port" (toString $ports.health) "prometheus.io/path" "/metrics" }}
      {{- $isFound := and $agones.metrics.prometheusEnabled $agones.metrics.prometheusServiceDiscovery }}
      {{- $eviction := dict "cluster-autoscaler.kubernetes.io/safe-to-evict" (toString ($controller.safeToEvict | default false)) }}
      {{- $isAlone := eq (int $controller.replicas) 1 }}
      {{- with merge (dict) $controller.annotations (ternary $scrape dict $isFound) (ternary $eviction dict $isAlone) }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ $agones.serviceaccount.controller.name }}
      {{- if $isOnHostNetwork }}
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      {{- end }}
      {{- include "regatta.placement" (list . $controller "regatta.selector") | trim | nindent 6 }}
      containers:
        - name: regatta
          image: {{ include "regatta.image" (list . $agones.image.controller) | quote }}
          imagePullPolicy: {{ $agones.image.controller.pullPolicy }}
          args:
            - cluster
            - --namespace={{ .Release.Namespace }}
            - --https-port={{ $ports.https }}
            - --health-port={{ $ports.health }}
            {{- if not $agones.metrics.prometheusEnabled }}
            - --no-metrics
            {{- end }}
            - --sdk-service-account={{ $agones.serviceaccount.sdk.name }}
            - --sidecar-image={{ include "regatta.image" (list . $agones.image.sdk) }}
            - {{ print "--sidecar-resources=" (include "regatta.sidecarResources" .) | squote }}
            - --sidecar-architectures={{ include "regatta.architectures" . | fromJsonArray | join "," }}
            {{- with (.Values.sidecar).runAsUser }}
            - --sidecar-user={{ kindIs "string" . | ternary . (int64 .) }}
            {{- end }}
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
            {{- $level := get (dict "warning" "warn" "fatal" "error" "panic" "error") $controller.logLevel | default $controller.logLevel }}
            {{- $variables := dict
                  "POD_NAME" "valueFrom: {fieldRef: {fieldPath: metadata.name}}"
                  "POD_IP" "valueFrom: {fieldRef: {fieldPath: status.podIP}}"
                  "RUST_LOG" (print "value: warn,regatta=" $level) }}
            {{- /* Server-side apply refuses a name that is there twice. */}}
            {{- range $controller.env }}
              {{- $_ := unset $variables .name }}
            {{- end }}
            {{- range $name, $source := $variables }}
            - name: {{ $name }}
              {{ $source }}
            {{- end }}
            {{- with $controller.env }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - {name: https, containerPort: {{ $ports.https }}}
            - {name: health, containerPort: {{ $ports.health }}}
            {{- if $agones.allocator.install }}
            - {name: allocator, containerPort: {{ $ports.allocator }}}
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
  {{- include "regatta.budget" $controller.pdb | nindent 2 }}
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
