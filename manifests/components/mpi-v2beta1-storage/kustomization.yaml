# Stores MPIJobs as v2beta1, as mpi-operator does, so that its CRD can be put back. It comes after mpi-v2beta1.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {kind: CustomResourceDefinition, name: mpijobs.kubeflow.org}
    patch: |
      - {op: test, path: /spec/versions/0/name, value: v2beta1}
      - {op: replace, path: /spec/versions/0/storage, value: true}
      - {op: replace, path: /spec/versions/1/storage, value: false}
