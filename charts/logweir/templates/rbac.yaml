{{- if and .Values.rbac.create (include "logweir.usesLeases" .) }}
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "logweir.metadata" (list . "" dict) | nindent 2 }}
rules:
  # Leases are named after nodes and sources, which come and go, so resourceNames cannot list them.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, list, watch, create, patch, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "logweir.metadata" (list . "" dict) | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ include "logweir.fullname" . | quote }}
subjects:
  - kind: ServiceAccount
    name: {{ include "logweir.serviceAccount" . | quote }}
    namespace: {{ .Release.Namespace | quote }}
{{- end }}
