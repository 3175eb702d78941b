{{- /* All at once, so that one edit of the values is enough. */}}
{{- with include "regatta.refusals" . }}
  {{- fail (print "Regatta cannot honour these values:" .) }}
{{- end }}
