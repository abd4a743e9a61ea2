# What every pod has in common. `op: add` replaces a list or a map that it names, so this patch
# names only their entries. Each manifest declares those lists and maps; add your own entries there.
- {op: add, path: /spec/template/spec/enableServiceLinks, value: false}
- {op: add, path: /spec/template/spec/automountServiceAccountToken, value: false}
- {op: add, path: /spec/template/spec/terminationGracePeriodSeconds, value: 30}
- {op: add, path: /spec/template/spec/volumes/0, value: {name: tmp, emptyDir: {}}}
- {op: add, path: /spec/template/spec/containers/0/volumeMounts/0, value: {name: tmp, mountPath: /tmp}}
- {op: add, path: /spec/template/spec/containers/0/envFrom/0, value: {secretRef: {name: clonespot}}}
- {op: add, path: /spec/template/spec/containers/0/securityContext/runAsNonRoot, value: true}
- {op: add, path: /spec/template/spec/containers/0/securityContext/allowPrivilegeEscalation, value: false}
- {op: add, path: /spec/template/spec/containers/0/securityContext/readOnlyRootFilesystem, value: true}
- {op: add, path: /spec/template/spec/containers/0/securityContext/capabilities, value: {drop: [ALL]}}
- {op: add, path: /spec/template/spec/containers/0/securityContext/seccompProfile, value: {type: RuntimeDefault}}
