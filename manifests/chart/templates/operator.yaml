apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "trainyard.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  selector: &operator
    matchLabels:
      app.kubernetes.io/name: trainyard
  template:
    metadata:
      labels:
        app.kubernetes.io/name: trainyard
        sidecar.istio.io/inject: "false"
      {{- $scrape := dict "prometheus.io/scrape" "true" "prometheus.io/port" "8080" }}
      {{- $image := print .Values.image.repository ":" (.Values.image.tag | default .Chart.AppVersion) }}
      {{- $agent := dict "trainyard.dev/agent-image" (.Values.agentImage | default $image) }}
      annotations: {{ merge dict .Values.podAnnotations $scrape $agent | toJson }}
    spec:
      serviceAccountName: trainyard
      terminationGracePeriodSeconds: 10
      securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
      topologySpreadConstraints:
        - {topologyKey: kubernetes.io/hostname, maxSkew: 1, whenUnsatisfiable: ScheduleAnyway, labelSelector: *operator}
      {{- range $field := list "imagePullSecrets" "priorityClassName" "nodeSelector" "tolerations" "affinity" "volumes" }}
      {{- with get $.Values $field }}
      {{ $field }}: {{ toJson . }}
      {{- end }}
      {{- end }}
      containers:
        - name: trainyard
          image: {{ quote $image }}
          args:
            - operator
            - --leader-elect
            - --enable-scheme=tfjob,pytorchjob,xgboostjob,mpijob,jaxjob,paddlejob
            {{- if .Values.dask }}
            - --enable-scheme=daskjob
            {{- end }}
            {{- if .Values.volcanoJob }}
            - --enable-scheme=jobs.batch.volcano.sh
            {{- end }}
            {{- /* `helm upgrade --reuse-values` from a chart without this value leaves it unset. */}}
            {{- $delivery := .Values.kubectlDeliveryImage | default dict }}
            {{- with $delivery.repository }}
            - {{ print "--mpi-kubectl-delivery-image=" . ":" ($delivery.tag | default $.Chart.AppVersion) | quote }}
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          {{- $source := dict "fieldRef" (dict "fieldPath" "metadata.annotations['trainyard.dev/agent-image']") }}
          {{- $env := prepend (.Values.env | default list) (dict "name" "TRAINYARD_AGENT_IMAGE" "valueFrom" $source) }}
          {{- with .Values.watchNamespace }}
          {{- $env = append $env (dict "name" "KUBEFLOW_NAMESPACE" "value" .) }}
          {{- end }}
          {{- range $field, $value := dict "env" $env "volumeMounts" .Values.volumeMounts "resources" .Values.resources }}
          {{- with $value }}
          {{ $field }}: {{ toJson . }}
          {{- end }}
          {{- end }}
          ports:
            - {name: metrics, containerPort: 8080}
            - {name: probes, containerPort: 8081}
          readinessProbe: {httpGet: {path: /readyz, port: probes}, periodSeconds: 5, timeoutSeconds: 5}
          livenessProbe: {httpGet: {path: /healthz, port: probes}, periodSeconds: 20, timeoutSeconds: 10}
          securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
          terminationMessagePolicy: FallbackToLogsOnError
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "trainyard.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector: {matchLabels: {app.kubernetes.io/name: trainyard}}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "trainyard.metadata" . | nindent 2 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: trainyard}
  ports:
    - {name: metrics, port: 8080, targetPort: metrics}
