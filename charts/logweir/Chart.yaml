apiVersion: v2
name: logweir
description: A change-data-capture gateway that is itself the Kafka broker
type: application
version: 0.1.0
appVersion: 0.1.0
# A pod takes its node id from the label apps.kubernetes.io/pod-index.
kubeVersion: ">=1.28.0-0"
keywords: [cdc, kafka, mysql, mariadb, postgresql]
