{{- define "logweir.env" -}}
{{- $fields := dict "POD_NAME" "metadata.name" "POD_IP" "status.podIP" "HOST_IP" "status.hostIP" -}}
{{- $_ := set $fields "POD_INDEX" "metadata.labels['apps.kubernetes.io/pod-index']" -}}
{{- with .Values.cluster.rackLabel -}}
{{- $_ := set $fields "POD_RACK" (printf "metadata.labels['%s']" .) -}}
{{- end -}}
{{- range $name, $path := $fields }}
- {name: {{ $name }}, valueFrom: {fieldRef: {fieldPath: {{ quote $path }}}}}
{{- end }}
- {name: XDG_CACHE_HOME, value: /var/cache/logweir}
- {name: TMPDIR, value: /var/cache/logweir}
- {name: LOGWEIR_SECRETS_DIR, value: /etc/logweir/secrets}
- {name: LOGWEIR_LOG_FORMAT, value: {{ .Values.logFormat }}}
{{- $keys := dict }}
{{- if .Values.storage.url }}
{{- $_ := set $keys "LOGWEIR_CLUSTER_SECRET" "cluster-secret" }}
{{- end }}
{{- if .Values.auth.enabled }}
{{- $_ := merge $keys (dict "LOGWEIR_PASSWORD" "admin-password" "LOGWEIR_METRICS_PASSWORD" "metrics-password") }}
{{- /* So that `kubectl exec` can run logweir's commands as they are. */}}
- {name: LOGWEIR_USER, value: admin}
{{- end }}
{{- range $name, $key := $keys }}
- {name: {{ $name }}, valueFrom: {secretKeyRef: {name: {{ include "logweir.secret" $ | quote }}, key: {{ $key }}}}}
{{- end }}
{{- range .Values.env }}
- {{ toJson . }}
{{- end }}
{{- end -}}
