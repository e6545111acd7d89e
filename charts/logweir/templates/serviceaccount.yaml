{{- if .Values.serviceAccount.create }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- $metadata := include "logweir.metadata" (list . "" dict) | fromYaml }}
  {{- $own := dict "name" (include "logweir.serviceAccount" .) "annotations" .Values.serviceAccount.annotations }}
  {{- merge $own $metadata | toYaml | nindent 2 }}
{{- end }}
