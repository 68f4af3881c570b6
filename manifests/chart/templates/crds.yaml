{{- /* Helm never upgrades what is in a chart's crds/ folder, so these are templates. Deleting one would delete its jobs. */}}
{{- if .Values.crds }}
{{- $groups := include "trainyard.kinds" . | fromYaml }}
{{- if .Values.volcanoCommand }}
{{- $_ := set $groups "bus.volcano.sh" (list "commands") }}
{{- end }}
{{- range $group, $plurals := $groups }}
{{- range $plurals }}
{{- $file := printf "definitions/%s/%s.yaml" $group . }}
{{- $hasBothVersions := and $.Values.mpiV2beta1 (eq . "mpijobs") }}
{{- if $hasBothVersions }}
{{- $file = "mpi-v2beta1/mpijobs.yaml" }}
{{- end }}
{{- $crd := $.Files.Get $file | required (printf "%s is missing: check out with symbolic links" $file) | fromYaml }}
{{- if $hasBothVersions }}
{{- range $crd.spec.versions }}
{{- $_ := set . "storage" (eq .name ($.Values.mpiStorageVersion | default "v1")) }}
{{- end }}
{{- end }}
{{- $_ := set $crd.metadata "annotations" (dict "helm.sh/resource-policy" "keep") }}
---
{{ toYaml $crd }}
{{- end }}
{{- end }}
{{- end }}
