apiVersion: v2
name: fedpress
description: One federated-learning job, with failover and relays
type: application
version: 0.2.0
appVersion: "0.2.0"
kubeVersion: ">=1.25.0-0"
