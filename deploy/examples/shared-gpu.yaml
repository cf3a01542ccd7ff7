# Two replicas on one GPU, through one claim. The device's series name the claim and the Deployment; each pod's
# share is in dra.allocation.gpu.*.
apiVersion: v1
kind: Namespace
metadata:
  name: gpu-shared
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata:
  name: shared-gpu
  namespace: gpu-shared
spec:
  devices:
    requests:
      - name: gpu
        exactly:
          deviceClassName: gpu.nvidia.com
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: inference
  namespace: gpu-shared
spec:
  replicas: 2
  selector:
    matchLabels: {app: inference}
  template:
    metadata:
      labels: {app: inference, team: serving}
    spec:
      terminationGracePeriodSeconds: 1
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists}
      resourceClaims:
        - {name: gpu, resourceClaimName: shared-gpu}
      containers:
        - name: ctr
          image: debian:stable-slim
          command: [sleep, "86400"]
          resources:
            claims: [{name: gpu}]
