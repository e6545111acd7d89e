node_id: ${NODE}
# For other containers.
listen: 0.0.0.0:9092
advertise: node${NODE}:9092
listeners:
  host:
    listen: 0.0.0.0:9094
    advertise: 127.0.0.1:${NODE}9092
admin: 0.0.0.0:9644
allow_unauthenticated: true
storage:
  url: s3://changes
cluster:
  coordinator: etcd://etcd:2379
  listen: node${NODE}:9645
  secret: ${CLUSTER_SECRET}
sources:
  shop:
    url: postgres://postgres:${DB_PASSWORD}@postgres:5432/app
