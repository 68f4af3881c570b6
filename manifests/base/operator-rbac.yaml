apiVersion: v1
kind: ServiceAccount
metadata:
  name: trainyard
  namespace: trainyard-system
  labels:
    app.kubernetes.io/name: trainyard
---
# What it needs wherever jobs run.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: trainyard-jobs
  labels:
    app.kubernetes.io/name: trainyard
rules:
  # Deleting is for ttlSecondsAfterFinished. A job's spec is never written.
  - apiGroups: [kubeflow.org]
    resources: [tfjobs, pytorchjobs, xgboostjobs, mpijobs, jaxjobs, paddlejobs]
    verbs: [get, list, watch, delete]
  - apiGroups: [kubeflow.org]
    resources:
      - tfjobs/status
      - pytorchjobs/status
      - xgboostjobs/status
      - mpijobs/status
      - jaxjobs/status
      - paddlejobs/status
    verbs: [patch]
  # Some clusters ask for this of whoever sets blockOwnerDeletion.
  - apiGroups: [kubeflow.org]
    resources:
      - tfjobs/finalizers
      - pytorchjobs/finalizers
      - xgboostjobs/finalizers
      - mpijobs/finalizers
      - jaxjobs/finalizers
      - paddlejobs/finalizers
    verbs: [update]
  - apiGroups: [""]
    resources: [pods, services, configmaps, serviceaccounts]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [""]
    resources: [events]
    verbs: [list, watch, create]
  # Logs show the cause of a failure, a hang and progress.
  - apiGroups: [""]
    resources: [pods/log]
    verbs: [get]
  # The agents that restart a job in place listen only on their pods' loopback.
  - apiGroups: [""]
    resources: [pods/portforward]
    verbs: [get, create]
  - apiGroups: [autoscaling]
    resources: [horizontalpodautoscalers]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [scheduling.volcano.sh, scheduling.x-k8s.io]
    resources: [podgroups]
    verbs: [get, list, watch, create, patch, delete]
  # A job in one of Kueue's queues gets a Workload, part of whose status is its creator's to write.
  - apiGroups: [kueue.x-k8s.io]
    resources: [workloads]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [kueue.x-k8s.io]
    resources: [workloads/status]
    verbs: [patch]
  # An MPI launcher may exec into its workers, and Kubernetes lets an account grant only what it holds.
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [roles, rolebindings]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [""]
    resources: [pods/exec]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: trainyard-jobs
  labels:
    app.kubernetes.io/name: trainyard
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: trainyard-jobs
subjects:
  - kind: ServiceAccount
    name: trainyard
    namespace: trainyard-system
---
# What it reads outside namespaces.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: trainyard-cluster
  labels:
    app.kubernetes.io/name: trainyard
rules:
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    verbs: [list, watch]
  - apiGroups: [scheduling.k8s.io]
    resources: [priorityclasses]
    verbs: [list, watch]
  - apiGroups: [scheduling.volcano.sh]
    resources: [queues]
    verbs: [list, watch]
  - apiGroups: [kueue.x-k8s.io]
    resources: [resourceflavors, workloadpriorityclasses]
    verbs: [list, watch]
  # Whether the node of a pod that will not terminate can still be reached.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: trainyard-cluster
  labels:
    app.kubernetes.io/name: trainyard
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: trainyard-cluster
subjects:
  - kind: ServiceAccount
    name: trainyard
    namespace: trainyard-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: trainyard-election
  namespace: trainyard-system
  labels:
    app.kubernetes.io/name: trainyard
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: trainyard-election
  namespace: trainyard-system
  labels:
    app.kubernetes.io/name: trainyard
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: trainyard-election
subjects:
  - kind: ServiceAccount
    name: trainyard
    namespace: trainyard-system
