# For the owners of pods. Each alert keeps the holder's labels, so that you can route it by namespace or team.
# A selector such as {__name__=~"a(_seconds)?"} also matches where the backend adds no suffixes, as Mimir does.
groups:
  - name: otel-dra.workloads
    rules:
      # A device counts only if all of the pod's containers leave it idle. One that works with no known grant, as an
      # init container does on a device plugin's GPU, has no idle duration, so its utilisation is looked at.
      - alert: GpuHeldButIdle
        expr: |
          count without (hw_id, hw_parent, nvidia_gpu_index, nvidia_mig_profile, dra_device_name) (
            min without (k8s_container_name) ({__name__=~"dra_allocation_gpu_idle_duration(_seconds)?"}) > 3600
            unless on (k8s_namespace_name, k8s_pod_name, hw_id) max_over_time(
              {__name__=~"dra_allocation_gpu_utilization(_ratio)?", dra_allocation_source=""}[1h]
            ) >= 0.05
          )
        labels:
          severity: info
        annotations:
          summary: >-
            {{ $labels.k8s_namespace_name }}/{{ $labels.k8s_pod_name }} has left {{ $value }} GPU(s) on
            {{ $labels.k8s_node_name }} idle for over an hour
          description: >-
            No one else can be granted what the pod holds. Ask its owner to end it, or to claim a MIG instance or
            a shared GPU instead.

      # After a grant, it takes the kubelet or the driver some seconds to move other containers away.
      - alert: CpusetOverlap
        expr: dra_allocation_cpu_overlap > 0
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: >-
            Other containers may run on {{ $value }} exclusive CPU(s) of
            {{ $labels.k8s_namespace_name }}/{{ $labels.k8s_pod_name }} on {{ $labels.k8s_node_name }}
          description: >-
            The dra.cpuset.violation event names those containers. Check that the CPU driver's NRI plugin, or the
            kubelet's CPU manager, is running.

      - alert: CpusetDrift
        expr: dra_allocation_cpu_drift > 0
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: >-
            The cgroup of {{ $labels.k8s_namespace_name }}/{{ $labels.k8s_pod_name }} on
            {{ $labels.k8s_node_name }} differs from its grant by {{ $value }} CPU(s)
          description: >-
            The container is not confined to the CPUs that it was granted. Check that only one of the CPU driver
            and the static CPU manager pins containers on this node.
