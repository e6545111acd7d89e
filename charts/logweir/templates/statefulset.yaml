{{- $selector := include "logweir.selector" . | fromYaml }}
{{- $hasVolume := not .Values.storage.url }}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- include "logweir.metadata" (list . "" dict) | nindent 2 }}
spec:
  serviceName: {{ include "logweir.headless" . }}
  {{- if not .Values.autoscaling.enabled }}
  replicas: {{ int .Values.replicaCount }}
  {{- end }}
  podManagementPolicy: Parallel
  # Lets a restarted node take its share back before the next one hands over.
  minReadySeconds: 10
  selector:
    matchLabels: {{ toJson $selector }}
  template:
    metadata:
      labels: {{ merge (deepCopy $selector) .Values.podLabels | toJson }}
      {{- $checksum := dict "checksum/node-config" (include "logweir.nodeConfig" . | sha256sum) }}
      annotations: {{ merge $checksum .Values.podAnnotations | toJson }}
    spec:
      serviceAccountName: {{ include "logweir.serviceAccount" . | quote }}
      automountServiceAccountToken: {{ not (empty (include "logweir.usesLeases" .)) }}
      # They would add variables that begin with LOGWEIR_.
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ int .Values.terminationGracePeriodSeconds }}
      securityContext: {{ toJson .Values.podSecurityContext }}
      {{- range $key, $value := pick .Values "imagePullSecrets" "nodeSelector" "tolerations" "affinity" "priorityClassName" }}
      {{- if $value }}
      {{ $key }}: {{ toJson $value }}
      {{- end }}
      {{- end }}
      {{- with .Values.topologySpreadConstraints }}
      topologySpreadConstraints:
        {{- range . }}
        - {{ set (deepCopy .) "labelSelector" (.labelSelector | default (dict "matchLabels" $selector)) | toJson }}
        {{- end }}
      {{- end }}
      containers:
        - name: logweir
          image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion | toString) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: [run, --config, /etc/logweir/config/logweir.yaml]
          env:
            {{- include "logweir.env" . | trim | nindent 12 }}
          {{- with .Values.envFrom }}
          envFrom: {{ toJson . }}
          {{- end }}
          ports:
            - {name: kafka, containerPort: {{ int .Values.ports.kafka }}}
            - {name: admin, containerPort: {{ int .Values.ports.admin }}}
            {{- if .Values.external.enabled }}
            - {name: external, containerPort: {{ int .Values.ports.external }}}
            {{- end }}
            {{- if .Values.storage.url }}
            - {name: peer, containerPort: {{ int .Values.ports.peer }}}
            {{- end }}
          {{- $scheme := empty .Values.tls.secretName | ternary "HTTP" "HTTPS" }}
          {{- range $probe, $path := dict "startupProbe" "/healthz" "livenessProbe" "/healthz" "readinessProbe" "/readyz" }}
          {{ $probe }}: {{ merge (dict "httpGet" (dict "path" $path "port" "admin" "scheme" $scheme)) (get $.Values $probe) | toJson }}
          {{- end }}
          resources: {{ toJson .Values.resources }}
          securityContext: {{ toJson .Values.securityContext }}
          terminationMessagePolicy: FallbackToLogsOnError
          # Whole folders, because the kubelet never updates a file that is mounted by subPath.
          volumeMounts:
            - {name: config, mountPath: /etc/logweir/config, readOnly: true}
            - {name: cache, mountPath: /var/cache/logweir}
            {{- if $hasVolume }}
            - {name: data, mountPath: /var/lib/logweir}
            {{- end }}
            {{- if .Values.secrets }}
            - {name: secrets, mountPath: /etc/logweir/secrets, readOnly: true}
            {{- end }}
            {{- if .Values.tls.secretName }}
            - {name: tls, mountPath: /etc/logweir/tls, readOnly: true}
            {{- end }}
            {{- range .Values.extraVolumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        - name: config
          configMap: {name: {{ include "logweir.fullname" . | quote }}}
        - name: cache
          emptyDir: {{ toJson .Values.cache }}
        {{- if and $hasVolume .Values.persistence.existingClaim }}
        - name: data
          persistentVolumeClaim: {claimName: {{ quote .Values.persistence.existingClaim }}}
        {{- end }}
        {{- with .Values.secrets }}
        - name: secrets
          projected:
            sources:
              {{- range . }}
              - secret: {name: {{ quote . }}}
              {{- end }}
        {{- end }}
        {{- with .Values.tls.secretName }}
        - name: tls
          secret: {secretName: {{ quote . }}}
        {{- end }}
        {{- range .Values.extraVolumes }}
        - {{ toJson . }}
        {{- end }}
  {{- if and $hasVolume (not .Values.persistence.existingClaim) }}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.persistence.storageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests:
            storage: {{ quote .Values.persistence.size }}
  {{- end }}
