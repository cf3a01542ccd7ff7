# One exclusive CPU from dra-driver-cpu, in its default grouped mode. The container prints which one it got.
# That needs cpusetPlugin.enabled in the chart; without it, remove the otel-dra/cpuset limit.
apiVersion: v1
kind: Namespace
metadata:
  name: cpu-test1
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: one-cpu
  namespace: cpu-test1
spec:
  spec:
    devices:
      requests:
        - name: cpus
          exactly:
            deviceClassName: dra.cpu
            capacity:
              requests: {dra.cpu/cpu: "1"}
---
apiVersion: v1
kind: Pod
metadata:
  name: pod1
  namespace: cpu-test1
spec:
  terminationGracePeriodSeconds: 1
  resourceClaims:
    - {name: cpus, resourceClaimTemplateName: one-cpu}
  containers:
    - name: ctr
      image: debian:stable-slim
      command: [sh, -c, 'echo "assigned: $ASSIGNED_CPUSET"; exec sleep 86400']
      resources:
        claims: [{name: cpus}]
        limits: {otel-dra/cpuset: 1}
