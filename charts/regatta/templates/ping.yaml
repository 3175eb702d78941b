{{- /* Pods of its own, with no credential: anyone may send it anything. */}}
{{- define "regatta.pingSelector" -}}
app.kubernetes.io/name: regatta
agones.dev/role: ping
{{- end }}

{{- $agones := .Values.agones }}
{{- $ping := $agones.ping }}
{{- if $ping.install }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: regatta-ping
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "regatta.labels" . | nindent 4 }}
spec:
  replicas: {{ $ping.replicas }}
  {{- with $ping.updateStrategy }}
  strategy: {{- toYaml . | nindent 4 }}
  {{- end }}
  selector:
    matchLabels: {{- include "regatta.pingSelector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- merge (include "regatta.pingSelector" . | fromYaml) (include "regatta.labels" . | fromYaml) | toYaml | nindent 8 }}
      {{- with $ping.annotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      automountServiceAccountToken: false
      {{- include "regatta.placement" (list . $ping "regatta.pingSelector") | trim | nindent 6 }}
      containers:
        - name: ping
          image: {{ include "regatta.image" (list . $agones.image.controller) | quote }}
          imagePullPolicy: {{ $agones.image.controller.pullPolicy }}
          args:
            - ping
            - {{ print "--http-response=" $ping.http.response | quote }}
            - --udp-rate-limit={{ int $ping.udp.rateLimit }}
          {{- with $ping.env }}
          env: {{- toYaml . | nindent 12 }}
          {{- end }}
          ports:
            - {name: http, containerPort: 8080, protocol: TCP}
            - {name: udp, containerPort: 8080, protocol: UDP}
          livenessProbe:
            httpGet: {path: /live, port: http}
            timeoutSeconds: 5
          {{- with $ping.resources }}
          resources: {{- toYaml . | nindent 12 }}
          {{- end }}
          {{- include "regatta.confinement" . | nindent 10 }}
{{- if ($ping.pdb).enabled }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: regatta-ping
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "regatta.labels" . | nindent 4 }}
spec:
  {{- include "regatta.budget" $ping.pdb | nindent 2 }}
  selector:
    matchLabels: {{- include "regatta.pingSelector" . | nindent 6 }}
{{- end }}
{{- range $name, $protocol := dict "http" "TCP" "udp" "UDP" }}
{{- $service := get $ping $name }}
{{- if $service.expose }}
---
{{ include "regatta.publicService" (list $ (printf "agones-ping-%s-service" $name) $service "regatta.pingSelector") }}
  ports:
    - {{ include "regatta.publicPort" (list $service $service (dict "name" $name "targetPort" $name "protocol" $protocol)) }}
{{- end }}
{{- end }}
{{- end }}
