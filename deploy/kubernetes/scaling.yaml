# Each stage scales on its backlog in Postgres; Redis holds only coalesced notifications.
# Keep at least one worker, because workers also send webhooks and delete media.
apiVersion: keda.sh/v1alpha1
kind: TriggerAuthentication
metadata: {name: postgres}
spec:
  # KEDA's operator connects from its own pod and namespace, where the service's host name and CA
  # path may not resolve. It therefore has its own URL.
  secretTargetRef:
    - {parameter: connection, name: keda-postgres, key: KEDA_DATABASE_URL}
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata: {name: screen}
spec:
  scaleTargetRef: {name: screen}
  minReplicaCount: 1
  maxReplicaCount: 10
  triggers:
    - type: postgresql
      authenticationRef: {name: postgres}
      metadata:
        query: SELECT count(*) FROM work WHERE stage IN ('fetch', 'screen')
        targetQueryValue: "300"
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata: {name: localize}
spec:
  scaleTargetRef: {name: localize}
  minReplicaCount: 1
  maxReplicaCount: 5
  triggers:
    - type: postgresql
      authenticationRef: {name: postgres}
      metadata:
        query: SELECT count(*) FROM work WHERE stage = 'localize'
        targetQueryValue: "100"
