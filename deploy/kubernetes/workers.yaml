# On SIGTERM a worker finishes its work, or releases its leases after 8 s. KEDA sets the replicas.
apiVersion: apps/v1
kind: Deployment
metadata: {name: screen}
spec:
  selector: {matchLabels: {app: screen}}
  template:
    metadata:
      labels: {app: screen}
    spec:
      volumes: []
      containers:
        - name: worker
          image: clonespot-cpu
          args: [worker, --queues, screen, --alive-file, /tmp/alive]
          startupProbe: {exec: {command: [test, -e, /tmp/alive]}, periodSeconds: 5, failureThreshold: 60}
          livenessProbe: {exec: {command: [sh, -c, "find /tmp/alive -mmin -5 | grep -q ."]}, periodSeconds: 30}
          envFrom: []
          volumeMounts: []
          securityContext: {}
          resources:
            requests: {cpu: "2", memory: 2Gi}
            limits: {cpu: "2", memory: 6Gi} # the CPU limit determines the worker's process count
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: localize}
spec:
  selector: {matchLabels: {app: localize}}
  template:
    metadata:
      labels: {app: localize}
    spec:
      tolerations: [{key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}]
      volumes: []
      containers:
        - name: worker
          image: clonespot-cuda # without GPUs: clonespot-cpu, and no nvidia.com/gpu below
          args: [worker, --queues, localize, --alive-file, /tmp/alive]
          startupProbe: {exec: {command: [test, -e, /tmp/alive]}, periodSeconds: 5, failureThreshold: 60}
          livenessProbe: {exec: {command: [sh, -c, "find /tmp/alive -mmin -5 | grep -q ."]}, periodSeconds: 30}
          envFrom: []
          volumeMounts: []
          securityContext: {}
          resources:
            requests: {cpu: "4", memory: 8Gi, nvidia.com/gpu: 1}
            limits: {cpu: "4", memory: 12Gi, nvidia.com/gpu: 1}
