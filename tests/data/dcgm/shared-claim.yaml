# Two pods on one claim, which together keep an H100 half busy. Each gets the whole device's values.
scenario:
  gpus: [{minor: 0}]
  pods:
    - &first
      namespace: gpu-test3
      name: pod1
      claims: [{name: single-gpu, gpus: [{gpu: 0}]}]
      containers: [{claims: [single-gpu], processes: [{gpu: 0, load: {level: 0.25}, memory_mib: 1000}]}]
    - {<<: *first, name: pod2}
counters: |
  DCGM_FI_PROF_PCIE_RX_BYTES, gauge, Bytes per second.
  DCGM_FI_PROF_PIPE_TENSOR_ACTIVE, gauge, From 0 to 1.
  DCGM_FI_DEV_GPU_UTIL, gauge, Percent.
  DCGM_FI_DEV_FB_USED, gauge, MiB.
  DCGM_FI_DEV_NVLINK_BANDWIDTH_TOTAL, counter, 1000 KiB per second.
rows:
  - &row
    gpu: "0"
    UUID: GPU-00000000-1111-2222-3333-444444444444
    pci_bus_id: "00000000:1A:00.0"
    device: nvidia0
    modelName: NVIDIA H100 80GB HBM3
    Hostname: node-a
    container: ctr
    dra_claim_name: single-gpu
    dra_claim_namespace: gpu-test3
    dra_device_name: gpu-0
    dra_driver_name: gpu.nvidia.com
    dra_pool_name: node-a
    namespace: gpu-test3
    pod: pod1
  - {<<: *row, pod: pod2}
families: # the type, then each row's value
  DCGM_FI_PROF_PCIE_RX_BYTES: [gauge, 1258291200, 1258291200] # 1,200 MiB/s
  DCGM_FI_PROF_PIPE_TENSOR_ACTIVE: [gauge, 0.3, 0.3]
  DCGM_FI_DEV_GPU_UTIL: [gauge, 50, 50]
  DCGM_FI_DEV_FB_USED: [gauge, 2000, 2000]
  DCGM_FI_DEV_NVLINK_BANDWIDTH_TOTAL: [counter, 40960, 40960] # 40,000 MiB/s
only_in_dcgm_exporter: []
