# GPU nodes under the GPU Operator, and every other node with no NVIDIA runtime, from one release.
nodeGroups:
  gpu:
    runtimeClassName: nvidia
    nodeSelector:
      nvidia.com/gpu.present: "true"
  cpu:
    nvml:
      route: none
    affinity:
      nodeAffinity:
        requiredDuringSchedulingIgnoredDuringExecution:
          nodeSelectorTerms:
            - matchExpressions:
                - {key: nvidia.com/gpu.present, operator: NotIn, values: ["true"]}
