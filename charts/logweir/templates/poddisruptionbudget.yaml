{{- if and .Values.podDisruptionBudget.enabled .Values.storage.url }}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "logweir.metadata" (list . "" dict) | nindent 2 }}
spec:
  maxUnavailable: {{ toJson .Values.podDisruptionBudget.maxUnavailable }}
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "logweir.selector" . | nindent 6 }}
{{- end }}
