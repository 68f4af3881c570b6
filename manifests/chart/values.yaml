image:
  repository: trainyard
  # Empty for the chart's appVersion.
  tag: ""
imagePullSecrets: []

# The image, with its tag, from which jobs that restart in place copy their agent. Empty for the operator's own.
agentImage: ""

# The image that brings kubectl to MPI launchers, built from manifests/kubectl-delivery.
kubectlDeliveryImage:
  # Empty for the operator's default, which is Kubeflow's image.
  repository: ""
  # Empty for the chart's appVersion.
  tag: ""

# The six Kubeflow kinds are always served. Where Dask's operator or Volcano runs, read docs/migration.md first.
dask: false
volcanoJob: false
# The CRD of Volcano's Command, for a cluster without Volcano.
volcanoCommand: false
# MPIJob as mpi-operator's kubeflow.org/v2beta1 too. Where Kueue or mpi-operator runs, read docs/migration.md first.
mpiV2beta1: false
# With that, the version in which MPIJobs are stored: v2beta1 where mpi-operator has run.
mpiStorageVersion: v1

# Whether this release installs and upgrades the CRDs. It never deletes them.
crds: true

# The one namespace to serve, and to have rights over pods in. Empty for all.
watchNamespace: ""

# A ServiceMonitor and alert rules for the Prometheus operator, and a ConfigMap with a Grafana dashboard.
monitoring: false

# More flags for `trainyard operator`, such as --gang-scheduler-name=volcano.
extraArgs: []
env: []
volumes: []
volumeMounts: []

replicas: 2
resources:
  requests:
    cpu: 50m
    memory: 64Mi
podAnnotations: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
