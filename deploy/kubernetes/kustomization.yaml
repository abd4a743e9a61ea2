apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: clonespot

resources: [migrate.yaml, api.yaml, workers.yaml, scaling.yaml, flower.yaml]
configurations: [references.yaml]

# Point these at your registry.
images:
  - {name: clonespot-api, newName: clonespot-api, newTag: 0.1.0}
  - {name: clonespot-cpu, newName: clonespot-cpu, newTag: 0.1.0}
  - {name: clonespot-cuda, newName: clonespot-cuda, newTag: 0.1.0}

# You write these two files; ../README.md lists their variables.
secretGenerator:
  - {name: clonespot, envs: [secrets.env]}
  - {name: keda-postgres, envs: [keda.env]}

patches:
  - {path: pod.yaml, target: {kind: Deployment}}
  - {path: pod.yaml, target: {kind: Job}}
