{{- include "logweir.check" . -}}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "logweir.metadata" (list . "" dict) | nindent 2 }}
data:
  logweir.yaml: |
    {{- include "logweir.nodeConfig" . | nindent 4 }}
    {{- include "logweir.liveConfig" . | nindent 4 }}
