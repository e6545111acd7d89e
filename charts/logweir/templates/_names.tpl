{{- define "logweir.name" -}}
{{- .Values.nameOverride | default .Chart.Name | trunc 63 | trimSuffix "-" -}}
{{- end -}}

{{/* A Service's name has no dots and starts with a letter. A long one leaves room for suffixes, and stays distinct. */}}
{{- define "logweir.fullname" -}}
{{- $name := include "logweir.name" . -}}
{{- $full := contains $name .Release.Name | ternary .Release.Name (printf "%s-%s" .Release.Name $name) -}}
{{- $full = .Values.fullnameOverride | default $full | replace "." "-" -}}
{{- $full = regexMatch "^[a-z]" $full | ternary $full (printf "logweir-%s" $full) -}}
{{- gt (len $full) 44 | ternary (printf "%s-%s" (trunc 37 $full) (sha256sum $full | trunc 6)) $full -}}
{{- end -}}

{{- define "logweir.headless" -}}
{{ include "logweir.fullname" . }}-nodes
{{- end -}}

{{- define "logweir.domain" -}}
{{ .Release.Namespace }}.svc.{{ .Values.clusterDomain }}
{{- end -}}

{{- define "logweir.serviceAccount" -}}
{{- .Values.serviceAccount.name | default (ternary (include "logweir.fullname" .) "default" .Values.serviceAccount.create) -}}
{{- end -}}

{{- define "logweir.secret" -}}
{{- .Values.auth.existingSecret | default (include "logweir.fullname" .) -}}
{{- end -}}

{{- define "logweir.selector" -}}
app.kubernetes.io/name: {{ include "logweir.name" . | quote }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{/* Takes (list $ suffix moreLabels). */}}
{{- define "logweir.metadata" -}}
{{- $ := index . 0 -}}
name: {{ print (include "logweir.fullname" $) (index . 1) | quote }}
namespace: {{ $.Release.Namespace | quote }}
labels:
  {{- include "logweir.selector" $ | nindent 2 }}
  app.kubernetes.io/version: {{ $.Chart.AppVersion | quote }}
  app.kubernetes.io/managed-by: {{ $.Release.Service }}
  helm.sh/chart: {{ printf "%s-%s" $.Chart.Name $.Chart.Version | replace "+" "_" }}
  {{- range $key, $value := index . 2 }}
  {{ $key | quote }}: {{ $value | quote }}
  {{- end }}
{{- end -}}

{{/* The most pods that there can be. */}}
{{- define "logweir.maxReplicas" -}}
{{- .Values.autoscaling.enabled | ternary .Values.autoscaling.maxReplicas .Values.replicaCount | int -}}
{{- end -}}

{{- define "logweir.usesLeases" -}}
{{- if and .Values.storage.url (eq .Values.cluster.coordinator "kubernetes") }}true{{ end -}}
{{- end -}}
