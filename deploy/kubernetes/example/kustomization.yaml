# Adds onceward to a Deployment that knows nothing of it. The result is the same as ../plain.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources: [deployment.yaml, service.yaml]
components: [../component]

# The generated name ends in a hash, so an edit rolls the pods and every setting applies. With
# `options: { disableNameSuffixHash: true }`, routes are reloaded in place.
configMapGenerator:
  - name: onceward
    files: [onceward.toml]

# An empty value counts as unset. Keep real ones in an `envs:` file outside version control.
secretGenerator:
  - name: onceward
    literals: [ONCEWARD_STORE_PASSWORD=, ONCEWARD_ADMIN_TOKEN=, ONCEWARD_ENCRYPTION_KEYS=]

images:
  - { name: onceward, newName: onceward, newTag: 0.1.0 } # newName: where you pushed it
