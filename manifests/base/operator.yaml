apiVersion: apps/v1
kind: Deployment
metadata:
  name: trainyard
  namespace: trainyard-system
  labels:
    app.kubernetes.io/name: trainyard
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: trainyard
  template:
    metadata:
      labels:
        app.kubernetes.io/name: trainyard
        sidecar.istio.io/inject: "false"
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8080"
        # Kustomize can be told to rewrite one annotation as an image, but not one variable among others.
        trainyard.dev/agent-image: trainyard:0.1.0
    spec:
      serviceAccountName: trainyard
      terminationGracePeriodSeconds: 10
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: trainyard
      containers:
        - name: trainyard
          image: trainyard:0.1.0
          args:
            - operator
            - --leader-elect
            # The kinds that it has rights for. Components add theirs.
            - --enable-scheme=tfjob,pytorchjob,xgboostjob,mpijob,jaxjob,paddlejob
          env:
            - name: TRAINYARD_AGENT_IMAGE
              valueFrom:
                fieldRef:
                  fieldPath: metadata.annotations['trainyard.dev/agent-image']
          ports:
            - name: metrics
              containerPort: 8080
            - name: probes
              containerPort: 8081
          readinessProbe:
            httpGet:
              path: /readyz
              port: probes
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            httpGet:
              path: /healthz
              port: probes
            periodSeconds: 20
            timeoutSeconds: 10
          # No limits: memory grows with the number of pods, and a killed operator would only list them again.
          resources:
            requests:
              cpu: 50m
              memory: 64Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          terminationMessagePolicy: FallbackToLogsOnError
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: trainyard
  namespace: trainyard-system
  labels:
    app.kubernetes.io/name: trainyard
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: trainyard
---
apiVersion: v1
kind: Service
metadata:
  name: trainyard
  namespace: trainyard-system
  labels:
    app.kubernetes.io/name: trainyard
spec:
  # Each replica has its own counters, so each is scraped by itself, ready or not.
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: trainyard
  ports:
    - name: metrics
      port: 8080
      targetPort: metrics
