# MPIJob as mpi-operator's kubeflow.org/v2beta1, beside v1. Where mpi-operator has run, add mpi-v2beta1-storage after this.
# Kueue then sees v1 jobs too, and suspends a running one that has a queue's label: read docs/migration.md first.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - path: mpijobs.yaml
  - target: {kind: ClusterRole, name: trainyard-jobs}
    patch: |
      - op: add
        path: /rules/-
        value: {apiGroups: [""], resources: [secrets], verbs: [create]}
