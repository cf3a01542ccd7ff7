# For those who look after the nodes.
# A selector such as {__name__=~"a(_total)?"} also matches where the backend adds no suffixes, as Mimir does.
groups:
  - name: otel-dra.hardware
    rules:
      # The gauge names the code and the holder, and is there even if the first scrape came after the XID. The
      # counter serves a lean pipeline, which leaves the gauge out. Its window is the shorter, so that one XID
      # never makes two alerts.
      - alert: GpuHardwareXid
        expr: |
          time() - {__name__=~"nvidia_gpu_xid_last_time(_seconds)?", nvidia_xid_class="hardware"} < 900
          or on (k8s_node_name, nvidia_gpu_index)
          increase({__name__=~"nvidia_gpu_xid(_total)?", nvidia_xid_class="hardware"}[10m]) > 0
        labels:
          severity: critical
        annotations:
          summary: >-
            Hardware XID{{ with $labels.nvidia_xid_code }} {{ . }}{{ end }} on GPU {{ $labels.nvidia_gpu_index }}
            of {{ $labels.k8s_node_name }}{{ with $labels.k8s_pod_name }}, held by
            {{ $labels.k8s_namespace_name }}/{{ . }}{{ end }}
          description: >-
            The nvidia.gpu.xid event says what the code means, and names every holder. Cordon the node before more
            work lands on the GPU.

      - alert: GpuLost
        expr: hw_status{hw_type="gpu", hw_state="failed"} == 1
        labels:
          severity: critical
        annotations:
          summary: GPU {{ $labels.nvidia_gpu_index }} of {{ $labels.k8s_node_name }} is lost
          description: >-
            The driver cannot reach the board. Find its holders in dra_allocation_info, by hw_id or hw_parent, then
            drain and reboot the node.

      - alert: GpuNotAnswering
        expr: hw_status{hw_type="gpu", hw_state="degraded"} == 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: GPU {{ $labels.nvidia_gpu_index }} of {{ $labels.k8s_node_name }} does not answer
          description: Calls to the board hang, so its holders' time is booked as unknown. Read the kernel's log.
