{{- if .Values.external.enabled }}
{{- $external := .Values.external }}
{{- range $id := append (include "logweir.maxReplicas" . | int | until | toStrings) "bootstrap" }}
{{- $isPod := ne $id "bootstrap" }}
{{- $advertised := include "logweir.externalPort" (list $ $id) }}
{{- $isNodePort := eq $external.type "NodePort" }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "logweir.metadata" (list $ (print "-external-" $id) dict) | nindent 2 }}
  {{- with $external.annotations }}
  annotations: {{ toJson . | replace "{id}" $id }}
  {{- end }}
spec:
  type: {{ $external.type }}
  {{- if and $external.loadBalancerSourceRanges (eq $external.type "LoadBalancer") }}
  loadBalancerSourceRanges: {{ toJson $external.loadBalancerSourceRanges }}
  {{- end }}
  publishNotReadyAddresses: {{ $isPod }}
  selector:
    {{- include "logweir.selector" $ | nindent 4 }}
    {{- if $isPod }}
    statefulset.kubernetes.io/pod-name: {{ include "logweir.fullname" $ }}-{{ $id }}
    {{- end }}
  ports:
    - name: kafka
      targetPort: external
      port: {{ and $isPod (not $isNodePort) | ternary $advertised (int $.Values.ports.external) }}
      {{- if and $isPod $isNodePort }}
      nodePort: {{ $advertised }}
      {{- end }}
{{- end }}
{{- end }}
