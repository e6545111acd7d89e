# docs/guides/kubernetes.md explains these values, and docs/reference/configuration.md the keys that are passed on to
# logweir.

image:
  # No image is published. Build the Dockerfile and push it to your registry.
  repository: logweir
  # By default, the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

nameOverride: ""
fullnameOverride: ""

# More than one needs storage.url.
replicaCount: 1

# logweir's `storage` section. With a url (s3://, gs:// or az://) the pods form a cluster on that bucket.
# Without one, a single node keeps everything on a volume.
storage:
  url: ""
persistence:
  size: 20Gi
  storageClass: ""
  existingClaim: ""
# An emptyDir for the disk cache and for large open transactions.
cache:
  sizeLimit: 10Gi

# logweir's sections of these names. A change is applied without a restart.
sources: {}
#  shop:
#    url: mysql://cdc@mysql:3306/app
#    password: ${secret:shop-password}
views: {}
sinks: {}
users: {}
# Other top-level keys, such as `limits`. A change restarts the pods, one at a time.
config: {}

# Secrets whose keys become files in /etc/logweir/secrets. ${secret:KEY} stands for the content of one.
secrets: []
# For ${VARIABLE}, and for the bucket's credentials.
env: []
envFrom: []

auth:
  # Adds the users `admin` and `metrics`. If false, anyone who reaches a pod may do everything.
  enabled: true
  # A Secret with the keys admin-password, metrics-user, metrics-password and cluster-secret.
  # By default they are generated, and kept across upgrades.
  existingSecret: ""

tls:
  # A Secret with tls.crt and tls.key, for Kafka and HTTP.
  secretName: ""
  # Whether Kafka clients show a certificate from that Secret's ca.crt: none, optional or required.
  clientAuth: none
  # Also encrypts the streams between nodes, which trust that Secret's ca.crt.
  peers: true

cluster:
  # Or etcd://host:2379, which needs no permissions in Kubernetes.
  coordinator: kubernetes
  lease: 5s
  # logweir's `cluster.etcd` keys.
  etcd: {}
  # The label of a pod that gives its rack.
  rackLabel: topology.kubernetes.io/zone

# "::" on IPv6.
bindAddress: 0.0.0.0
clusterDomain: cluster.local
ports:
  kafka: 9092
  external: 9094
  admin: 9644
  peer: 9645
service:
  annotations: {}

# Kafka clients outside Kubernetes: one Service for each pod, and one to bootstrap from.
external:
  enabled: false
  # LoadBalancer, NodePort, or ClusterIP behind a proxy of your own.
  type: LoadBalancer
  # How they reach one pod, with {id} for its number: cdc-{id}.example.com:9094, or ${HOST_IP}:3100{id} for NodePort.
  advertise: ""
  # {id} is replaced here too, by `bootstrap` for that Service.
  annotations: {}
  loadBalancerSourceRanges: []

serviceAccount:
  create: true
  name: ""
  annotations: {}
rbac:
  create: true
  # Gives the Leases the API server's leader-election priority. That is an object of the whole cluster.
  leasePriority: true

resources:
  requests:
    cpu: 500m
    memory: 512Mi
  limits:
    memory: 1Gi
autoscaling:
  enabled: false
  minReplicas: 3
  maxReplicas: 6
  targetCPUUtilizationPercentage: 70
podDisruptionBudget:
  enabled: true
  maxUnavailable: 1
# Each selects this release's pods, unless it has a labelSelector.
topologySpreadConstraints:
  - {topologyKey: topology.kubernetes.io/zone, maxSkew: 1, whenUnsatisfiable: ScheduleAnyway}
  - {topologyKey: kubernetes.io/hostname, maxSkew: 1, whenUnsatisfiable: ScheduleAnyway}
nodeSelector: {}
tolerations: []
affinity: {}
priorityClassName: ""
podAnnotations: {}
podLabels: {}
terminationGracePeriodSeconds: 60
extraVolumes: []
extraVolumeMounts: []

podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile:
    type: RuntimeDefault
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]

# The timings of the probes.
startupProbe: {periodSeconds: 2, timeoutSeconds: 2, failureThreshold: 150}
livenessProbe: {periodSeconds: 10, timeoutSeconds: 5, failureThreshold: 6}
readinessProbe: {periodSeconds: 2, timeoutSeconds: 2, failureThreshold: 3}

# text or json.
logFormat: json

monitoring:
  # These two need the Prometheus Operator.
  serviceMonitor:
    enabled: false
    interval: 30s
    labels: {}
  alerts:
    enabled: false
    labels: {}
    sourceLagSeconds: 60
    retainedWalBytes: 10737418240
    groupLagRecords: 1000000
  # A ConfigMap for Grafana's sidecar.
  dashboard:
    enabled: false
    labels:
      grafana_dashboard: "1"
