{{- $monitor := .Values.agones.metrics.serviceMonitor }}
{{- if and $monitor.enabled .Values.agones.metrics.prometheusEnabled }}
apiVersion: v1
kind: Service
metadata:
  name: regatta-metrics
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- include "regatta.labels" . | nindent 4 }}
    app.kubernetes.io/component: metrics
spec:
  clusterIP: None
  selector: {{- include "regatta.selector" . | nindent 4 }}
  ports:
    - {name: metrics, port: 8080, targetPort: health}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: regatta
  namespace: {{ quote .Release.Namespace }}
  labels: {{- merge (include "regatta.labels" . | fromYaml) $monitor.additionalLabels | toYaml | nindent 4 }}
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: regatta
      app.kubernetes.io/component: metrics
  endpoints:
    - port: metrics
      interval: {{ $monitor.interval }}
      # A series' `namespace` is that of its Fleet, and not Regatta's own.
      honorLabels: true
{{- end }}
