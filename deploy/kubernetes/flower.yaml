# It has no Service: kubectl -n clonespot port-forward deployment/flower 5555
apiVersion: apps/v1
kind: Deployment
metadata: {name: flower}
spec:
  selector: {matchLabels: {app: flower}}
  template:
    metadata:
      labels: {app: flower}
    spec:
      volumes: []
      containers:
        - name: flower
          image: clonespot-api
          args: [flower, --host, 0.0.0.0]
          livenessProbe: {tcpSocket: {port: 5555}, initialDelaySeconds: 30}
          envFrom: []
          volumeMounts: []
          securityContext: {}
          resources:
            requests: {cpu: 100m, memory: 256Mi}
