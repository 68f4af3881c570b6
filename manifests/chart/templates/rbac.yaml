{{- /* docs/security.md says what each right is for. */}}
{{- $own := "get, list, watch, create, patch, delete" }}
{{- $name := .Release.Name -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "trainyard.metadata" . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}-jobs
  labels: {app.kubernetes.io/name: trainyard}
rules:
  {{- include "trainyard.jobRules" (list . "" "get, list, watch, delete") }}
  {{- include "trainyard.jobRules" (list . "/status" "patch") }}
  {{- include "trainyard.jobRules" (list . "/finalizers" "update") }}
  - {apiGroups: [""], resources: [pods, services, configmaps, serviceaccounts], verbs: [{{ $own }}]}
  - {apiGroups: [""], resources: [events], verbs: [list, watch, create]}
  - {apiGroups: [""], resources: [pods/log], verbs: [get]}
  - {apiGroups: [""], resources: [pods/portforward], verbs: [get, create]}
  - {apiGroups: [autoscaling], resources: [horizontalpodautoscalers], verbs: [{{ $own }}]}
  - {apiGroups: [scheduling.volcano.sh, scheduling.x-k8s.io], resources: [podgroups], verbs: [{{ $own }}]}
  - {apiGroups: [kueue.x-k8s.io], resources: [workloads], verbs: [{{ $own }}]}
  - {apiGroups: [kueue.x-k8s.io], resources: [workloads/status], verbs: [patch]}
  - {apiGroups: [rbac.authorization.k8s.io], resources: [roles, rolebindings], verbs: [{{ $own }}]}
  - {apiGroups: [""], resources: [pods/exec], verbs: [create]}
  {{- if .Values.volcanoJob }}
  - {apiGroups: [bus.volcano.sh], resources: [commands], verbs: [list, watch, delete]}
  - {apiGroups: [networking.k8s.io], resources: [networkpolicies], verbs: [{{ $own }}]}
  - {apiGroups: [""], resources: [secrets, persistentvolumeclaims], verbs: [create]}
  {{- end }}
  {{- if .Values.mpiV2beta1 }}
  - {apiGroups: [""], resources: [secrets], verbs: [create]}
  {{- end }}
---
{{ include "trainyard.binding" (list . "ClusterRole" (print $name "-jobs") .Values.watchNamespace) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}-cluster
  labels: {app.kubernetes.io/name: trainyard}
rules:
  - {apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions], verbs: [list, watch]}
  - {apiGroups: [scheduling.k8s.io], resources: [priorityclasses], verbs: [list, watch]}
  - {apiGroups: [scheduling.volcano.sh], resources: [queues], verbs: [list, watch]}
  - {apiGroups: [kueue.x-k8s.io], resources: [resourceflavors, workloadpriorityclasses], verbs: [list, watch]}
  - {apiGroups: [""], resources: [nodes], verbs: [get]}
---
{{ include "trainyard.binding" (list . "ClusterRole" (print $name "-cluster") "") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: trainyard-election
  namespace: {{ .Release.Namespace | quote }}
  labels: {app.kubernetes.io/name: trainyard}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, create, patch]}
---
{{ include "trainyard.binding" (list . "Role" "trainyard-election" .Release.Namespace) }}
{{- range $role := list "view" "edit" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}-{{ $role }}
  labels:
    app.kubernetes.io/name: trainyard
    rbac.authorization.k8s.io/aggregate-to-{{ $role }}: "true"
    rbac.authorization.kubeflow.org/aggregate-to-kubeflow-{{ $role }}: "true"
rules:
  {{- if eq $role "view" }}
  {{- include "trainyard.jobRules" (list $ "" "get, list, watch") }}
  {{- include "trainyard.jobRules" (list $ "/status" "get, list, watch") }}
  {{- else }}
  {{- include "trainyard.jobRules" (list $ "" "get, list, watch, create, update, patch, delete, deletecollection") }}
  {{- include "trainyard.jobRules" (list $ "/scale" "get, update, patch") }}
  {{- if $.Values.volcanoJob }}
  - {apiGroups: [bus.volcano.sh], resources: [commands], verbs: [get, list, watch, create, delete]}
  {{- end }}
  {{- end }}
{{- end }}
