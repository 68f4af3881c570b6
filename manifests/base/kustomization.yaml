apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../crds/kubeflow.org
  - namespace.yaml
  - operator.yaml
  - operator-rbac.yaml
  - user-rbac.yaml
configurations:
  - image-fields.yaml
