apiVersion: v2
name: trainyard
description: A Kubernetes operator for distributed training jobs
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
