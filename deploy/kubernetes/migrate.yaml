apiVersion: batch/v1
kind: Job
metadata: {name: migrate}
spec:
  ttlSecondsAfterFinished: 60 # so that the next release can run its own
  template:
    spec:
      restartPolicy: OnFailure
      volumes: []
      containers:
        - name: migrate
          image: clonespot-api
          args: [migrate]
          envFrom: []
          volumeMounts: []
          securityContext: {}
          resources:
            requests: {cpu: 100m, memory: 256Mi}
