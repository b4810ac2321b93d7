# The gateway and its boxes in one cluster. docs/hosting/kubernetes.md says what to fill in.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - namespaces.yaml
  - rbac.yaml
  - gateway.yaml
configMapGenerator:
  - name: devgate
    namespace: devgate
    files: [config.yaml, authorized_keys]
    # A new name would restart the gateway, and end every login, at each change of a key.
    options: {disableNameSuffixHash: true}
