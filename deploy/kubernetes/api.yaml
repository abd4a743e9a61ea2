apiVersion: apps/v1
kind: Deployment
metadata: {name: api}
spec:
  replicas: 2
  selector: {matchLabels: {app: api}}
  template:
    metadata:
      labels: {app: api}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "8000"}
    spec:
      volumes: []
      containers:
        - name: api
          image: clonespot-api
          ports: [{name: http, containerPort: 8000}]
          startupProbe: {httpGet: {path: /readyz, port: http}, periodSeconds: 2, timeoutSeconds: 4, failureThreshold: 150}
          # Not /readyz: during a shared outage, each API must stay routable and return 503 with Retry-After.
          readinessProbe: {httpGet: {path: /healthz, port: http}, timeoutSeconds: 3}
          livenessProbe: {httpGet: {path: /healthz, port: http}, timeoutSeconds: 3, failureThreshold: 6}
          lifecycle:
            preStop: {exec: {command: [sleep, "5"]}} # until the Service stops routing to this pod
          envFrom: []
          volumeMounts: []
          securityContext: {}
          resources:
            requests: {cpu: 500m, memory: 512Mi}
            limits: {memory: 4Gi}
---
apiVersion: v1
kind: Service
metadata: {name: api}
spec:
  selector: {app: api}
  ports: [{name: http, port: 80, targetPort: http}]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: api}
spec:
  maxUnavailable: 1
  selector: {matchLabels: {app: api}}
