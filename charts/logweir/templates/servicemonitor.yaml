{{- if .Values.monitoring.serviceMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "logweir.metadata" (list . "" .Values.monitoring.serviceMonitor.labels) | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "logweir.selector" . | nindent 6 }}
      app.kubernetes.io/component: nodes
  endpoints:
    - port: admin
      path: /metrics
      interval: {{ quote .Values.monitoring.serviceMonitor.interval }}
      {{- if .Values.auth.enabled }}
      basicAuth:
        username: {name: {{ include "logweir.secret" . | quote }}, key: metrics-user}
        password: {name: {{ include "logweir.secret" . | quote }}, key: metrics-password}
      {{- end }}
      {{- with .Values.tls.secretName }}
      scheme: https
      tlsConfig:
        serverName: {{ include "logweir.fullname" $ }}.{{ include "logweir.domain" $ }}
        ca:
          secret: {name: {{ quote . }}, key: ca.crt}
      {{- end }}
{{- end }}
