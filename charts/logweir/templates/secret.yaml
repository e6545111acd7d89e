{{- if not .Values.auth.existingSecret }}
{{- $stored := (lookup "v1" "Secret" .Release.Namespace (include "logweir.secret" .)).data | default dict }}
apiVersion: v1
kind: Secret
metadata:
  {{- include "logweir.metadata" (list . "" dict) | nindent 2 }}
data:
  metrics-user: {{ b64enc "metrics" }}
  {{- range list "admin-password" "metrics-password" "cluster-secret" }}
  {{ . }}: {{ get $stored . | default (randAlphaNum 32 | b64enc) | quote }}
  {{- end }}
{{- end }}
