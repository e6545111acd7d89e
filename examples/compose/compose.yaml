# Three nodes on MinIO and etcd, capturing PostgreSQL. For a trial on one machine: the passwords are public, and the
# ports are published on loopback only.
name: logweir

x-node: &node
  build: ../..
  command: [run, --config, /etc/logweir/logweir.yaml]
  volumes:
    - ./logweir.yaml:/etc/logweir/logweir.yaml:ro
    - /var/cache/logweir
  read_only: true
  restart: unless-stopped
  stop_grace_period: 60s
  depends_on:
    postgres: {condition: service_healthy}
    minio: {condition: service_started}
    etcd: {condition: service_started}

x-environment: &environment
  DB_PASSWORD: example-password
  CLUSTER_SECRET: example-cluster-secret
  AWS_ENDPOINT: http://minio:9000
  AWS_ALLOW_HTTP: "true"
  AWS_REGION: us-east-1
  AWS_ACCESS_KEY_ID: logweir
  AWS_SECRET_ACCESS_KEY: example-password
  TMPDIR: /var/cache/logweir

services:
  node1:
    <<: *node
    environment: {<<: *environment, NODE: "1"}
    ports: ["127.0.0.1:19092:9094", "127.0.0.1:9644:9644"]
  node2:
    <<: *node
    environment: {<<: *environment, NODE: "2"}
    ports: ["127.0.0.1:29092:9094"]
  node3:
    <<: *node
    environment: {<<: *environment, NODE: "3"}
    ports: ["127.0.0.1:39092:9094"]

  postgres:
    image: postgres:18
    command: [postgres, -c, wal_level=logical]
    environment:
      POSTGRES_DB: app
      POSTGRES_PASSWORD: example-password
    volumes:
      - ./orders.sql:/docker-entrypoint-initdb.d/orders.sql:ro
      - postgres:/var/lib/postgresql
    healthcheck:
      # Over TCP, which opens only once orders.sql has run.
      test: [CMD, pg_isready, --host, 127.0.0.1]
      interval: 2s
      retries: 30

  minio:
    image: minio/minio:RELEASE.2025-01-20T14-49-07Z
    # A folder of its drive is a bucket.
    entrypoint: [sh, -c, mkdir -p /data/changes && exec minio server /data]
    environment:
      MINIO_ROOT_USER: logweir
      MINIO_ROOT_PASSWORD: example-password
    volumes:
      - minio:/data

  # Its volume shows, after a crash, that this is still the cluster that owns the bucket.
  etcd:
    image: quay.io/coreos/etcd:v3.5.21
    command: [etcd, --data-dir=/data, "--listen-client-urls=http://0.0.0.0:2379", "--advertise-client-urls=http://etcd:2379"]
    volumes:
      - etcd:/data

volumes:
  etcd:
  postgres:
  minio:
