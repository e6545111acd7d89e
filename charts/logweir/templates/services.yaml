apiVersion: v1
kind: Service
metadata:
  {{- include "logweir.metadata" (list . "" dict) | nindent 2 }}
  {{- with .Values.service.annotations }}
  annotations: {{ toJson . }}
  {{- end }}
spec:
  selector:
    {{- include "logweir.selector" . | nindent 4 }}
  ports:
    - {name: kafka, port: {{ int .Values.ports.kafka }}, targetPort: kafka}
    - {name: admin, port: {{ int .Values.ports.admin }}, targetPort: admin}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "logweir.metadata" (list . "-nodes" (dict "app.kubernetes.io/component" "nodes")) | nindent 2 }}
spec:
  clusterIP: None
  # A node is reached by its peers before it is ready, and by its clients while it hands over.
  publishNotReadyAddresses: true
  selector:
    {{- include "logweir.selector" . | nindent 4 }}
  ports:
    - {name: kafka, port: {{ int .Values.ports.kafka }}, targetPort: kafka}
    - {name: admin, port: {{ int .Values.ports.admin }}, targetPort: admin}
