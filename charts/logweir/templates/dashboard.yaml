{{- if .Values.monitoring.dashboard.enabled }}
{{- $name := printf "%s/%s" .Release.Namespace (include "logweir.fullname" .) }}
{{- $own := dict "title" (print "logweir: " $name) "uid" (print "logweir-" (sha256sum $name | trunc 12)) }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "logweir.metadata" (list . "-dashboard" .Values.monitoring.dashboard.labels) | nindent 2 }}
data:
  {{ $own.uid }}.json: {{ .Files.Get "files/dashboard.json" | fromJson | merge $own | toJson | quote }}
{{- end }}
