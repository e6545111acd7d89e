{{- if and .Values.rbac.create .Values.rbac.leasePriority (include "logweir.usesLeases" .) }}
# Under load the API server queues ordinary requests, and a late renewal costs a node its journals.
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: {{ printf "%s-%s" .Release.Namespace (include "logweir.fullname" .) | quote }}
  labels:
    {{- include "logweir.selector" . | nindent 4 }}
spec:
  priorityLevelConfiguration:
    name: leader-election
  matchingPrecedence: 200
  distinguisherMethod:
    type: ByUser
  rules:
    - subjects:
        - kind: ServiceAccount
          serviceAccount:
            name: {{ include "logweir.serviceAccount" . | quote }}
            namespace: {{ .Release.Namespace | quote }}
      resourceRules:
        - apiGroups: [coordination.k8s.io]
          resources: [leases]
          namespaces: [{{ .Release.Namespace | quote }}]
          verbs: [get, list, watch, create, patch, delete]
{{- end }}
