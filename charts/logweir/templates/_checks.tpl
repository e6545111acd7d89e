{{/* The rules that span several values. values.schema.json has the rest. */}}
{{- define "logweir.check" -}}
{{- $values := .Values -}}
{{- $most := include "logweir.maxReplicas" . | int -}}
{{- if and (not $values.storage.url) (or $values.autoscaling.enabled (gt $most 1)) -}}
{{- fail "several replicas need a bucket to share: set storage.url to an s3://, gs:// or az:// URL, or run one replica without autoscaling" -}}
{{- end -}}
{{- if and $values.autoscaling.enabled (gt (int $values.autoscaling.minReplicas) $most) -}}
{{- fail "autoscaling.minReplicas is above autoscaling.maxReplicas" -}}
{{- end -}}
{{- if ne (values $values.ports | uniq | len) (len $values.ports) -}}
{{- fail "two of ports are the same: give each its own" -}}
{{- end -}}
{{- if and $values.users (not $values.auth.enabled) -}}
{{- fail "users need auth.enabled=true" -}}
{{- end -}}
{{- if or (hasKey $values.users "admin") (hasKey $values.users "metrics") -}}
{{- fail "the users admin and metrics are the chart's own: choose another name, and give their passwords in auth.existingSecret" -}}
{{- end -}}
{{- if and (ne $values.tls.clientAuth "none") (not $values.tls.secretName) -}}
{{- fail "tls.clientAuth needs tls.secretName" -}}
{{- end -}}
{{- if and $values.cluster.etcd (eq $values.cluster.coordinator "kubernetes") -}}
{{- fail "cluster.etcd needs cluster.coordinator to be an etcd:// or etcds:// address" -}}
{{- end -}}
{{- range $key := list "node_id" "listen" "advertise" "listeners" "admin" "tls" "admin_tls" "allow_unauthenticated" "storage" "cluster" "sources" "views" "sinks" "users" -}}
{{- if hasKey $values.config $key -}}
{{- fail (printf "config.%s is written by the chart: use the values that docs/guides/kubernetes.md gives for it" $key) -}}
{{- end -}}
{{- end -}}
{{- if $values.external.enabled -}}
{{- if not $values.external.advertise -}}
{{- fail "external.advertise must say how clients reach a pod, as cdc-{id}.example.com:9094" -}}
{{- end -}}
{{- if and (gt $most 1) (not (contains "{id}" $values.external.advertise)) -}}
{{- fail "external.advertise needs {id}, because clients must reach each pod at an address of its own" -}}
{{- end -}}
{{- if gt (include "logweir.externalPort" (list . (max 0 (sub $most 1))) | int) 65535 -}}
{{- fail "the port of external.advertise passes 65535 for the last pod: put {id} in the host" -}}
{{- end -}}
{{- end -}}
{{- end -}}

{{/* Takes (list $ id). */}}
{{- define "logweir.externalPort" -}}
{{- (index . 0).Values.external.advertise | replace "{id}" (toString (index . 1)) | splitList ":" | last | atoi -}}
{{- end -}}
