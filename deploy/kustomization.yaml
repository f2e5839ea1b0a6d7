# kubectl create secret generic steadytap --from-literal=token=... --from-literal=database-url=postgresql://...
# kubectl apply -k deploy
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [kubernetes.yaml]
configMapGenerator:
  - name: steadytap-haproxy
    files: [haproxy.cfg]
images:
  # Point this at the registry to which you pushed the image.
  - name: steadytap
    newName: steadytap
    newTag: 0.1.0
