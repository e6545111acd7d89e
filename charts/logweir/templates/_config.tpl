{{/* The keys that a node reads only at its start. Variables tell the pods apart. */}}
{{- define "logweir.nodeConfig" -}}
{{- $host := printf "${POD_NAME}.%s.%s" (include "logweir.headless" .) (include "logweir.domain" .) -}}
{{- $bind := contains ":" .Values.bindAddress | ternary (printf "[%s]" .Values.bindAddress) .Values.bindAddress -}}
{{- $ports := .Values.ports -}}
{{- $tls := dict "cert" "/etc/logweir/tls/tls.crt" "key" "/etc/logweir/tls/tls.key" -}}
{{- $ca := "/etc/logweir/tls/ca.crt" -}}
{{- $kafkaTls := deepCopy $tls -}}
{{- if ne .Values.tls.clientAuth "none" -}}
{{- $_ := merge $kafkaTls (dict "client_ca" $ca "client_auth" .Values.tls.clientAuth) -}}
{{- end -}}
node_id: ${POD_INDEX}
listen: {{ printf "%s:%d" $bind (int $ports.kafka) | quote }}
advertise: {{ printf "%s:%d" $host (int $ports.kafka) | quote }}
admin: {{ printf "%s:%d" $bind (int $ports.admin) | quote }}
{{- if .Values.tls.secretName }}
tls: {{ toJson $kafkaTls }}
admin_tls: {{ toJson $tls }}
{{- end }}
{{- if .Values.external.enabled }}
listeners:
  external:
    listen: {{ printf "%s:%d" $bind (int $ports.external) | quote }}
    advertise: {{ .Values.external.advertise | replace "{id}" "${POD_INDEX}" | quote }}
    {{- if .Values.tls.secretName }}
    tls: {{ toJson $kafkaTls }}
    {{- end }}
{{- end }}
{{- if not .Values.auth.enabled }}
allow_unauthenticated: true
{{- end }}
storage:
  {{- $url := .Values.storage.url | default "/var/lib/logweir/bucket" }}
  {{- merge (dict "url" $url) .Values.storage | toYaml | nindent 2 }}
{{- if .Values.storage.url }}
cluster:
  coordinator: {{ .Values.cluster.coordinator | quote }}
  name: {{ include "logweir.fullname" . | quote }}
  lease: {{ .Values.cluster.lease | quote }}
  rack: "${POD_RACK:-}"
  secret: ${LOGWEIR_CLUSTER_SECRET}
  {{- /* Without a certificate to match, the address is better: a new pod's name can resolve to the old one for a while. */}}
  listen: "[${POD_IP}]:{{ int $ports.peer }}"
  {{- if and .Values.tls.secretName .Values.tls.peers }}
  advertise: {{ printf "%s:%d" $host (int $ports.peer) | quote }}
  tls: {{ merge (dict "ca" $ca) $tls | toJson }}
  {{- end }}
  {{- with .Values.cluster.etcd }}
  etcd: {{ toJson . }}
  {{- end }}
{{- end }}
{{- with .Values.config }}
{{ toYaml . }}
{{- end }}
{{- end -}}

{{- define "logweir.builtInUsers" -}}
admin:
  password: ${LOGWEIR_PASSWORD}
  acls:
    - {allow: all, topics: "*", groups: "*", subjects: "*", cluster: true}
metrics:
  password: ${LOGWEIR_METRICS_PASSWORD}
  acls:
    - {allow: describe, topics: "*", groups: "*", cluster: true}
{{- end -}}

{{/* The keys that running nodes apply when the file changes. */}}
{{- define "logweir.liveConfig" -}}
{{- $users := dict -}}
{{- if .Values.auth.enabled -}}
{{- $users = merge (include "logweir.builtInUsers" . | fromYaml) .Values.users -}}
{{- end -}}
{{- dict "sources" .Values.sources "views" .Values.views "sinks" .Values.sinks "users" $users | toYaml -}}
{{- end -}}
