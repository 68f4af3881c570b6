# The six Kubeflow kinds in one namespace, which must exist. The operator has no rights over pods anywhere else.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../base
  - role-binding.yaml
patches:
  - patch: |
      $patch: delete
      apiVersion: rbac.authorization.k8s.io/v1
      kind: ClusterRoleBinding
      metadata:
        name: trainyard-jobs
  - target: {kind: Deployment, name: trainyard}
    patch: |
      - op: add
        path: /spec/template/spec/containers/0/env/-
        value: {name: KUBEFLOW_NAMESPACE, value: that of the RoleBinding}
replacements:
  - source: {kind: RoleBinding, name: trainyard-jobs, fieldPath: metadata.namespace}
    targets:
      - select: {kind: Deployment, name: trainyard}
        fieldPaths: ["spec.template.spec.containers.0.env.[name=KUBEFLOW_NAMESPACE].value"]
