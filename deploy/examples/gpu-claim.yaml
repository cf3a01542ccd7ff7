# One pod with one GPU, through a DRA claim. It only sleeps, so its GPU shows as held and idle.
apiVersion: v1
kind: Namespace
metadata:
  name: gpu-test1
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: single-gpu
  namespace: gpu-test1
spec:
  spec:
    devices:
      requests:
        - name: gpu
          exactly:
            deviceClassName: gpu.nvidia.com
---
apiVersion: v1
kind: Pod
metadata:
  name: pod1
  namespace: gpu-test1
  labels:
    team: research
spec:
  terminationGracePeriodSeconds: 1
  tolerations:
    - {key: nvidia.com/gpu, operator: Exists}
  resourceClaims:
    - {name: gpu, resourceClaimTemplateName: single-gpu}
  containers:
    - name: ctr
      image: debian:stable-slim
      command: [sleep, "86400"]
      resources:
        claims: [{name: gpu}]
