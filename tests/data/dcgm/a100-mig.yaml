# An A100 with MIG: a row for each instance, which repeats the board's values, and none for the board.
scenario:
  gpus:
    - minor: 0
      model: A100
      mig:
        - {profile: 1g.5gb, placement: 0, gpu_instance: 7}
        - {profile: 1g.5gb, placement: 1, gpu_instance: 8}
  host_processes: [{gpu: 0, gpu_instance: 8, memory_mib: 4000}]
rows:
  - &first
    gpu: "0"
    UUID: GPU-00000000-1111-2222-3333-444444444444
    pci_bus_id: "00000000:1A:00.0"
    device: nvidia0
    modelName: NVIDIA A100-SXM4-40GB
    GPU_I_PROFILE: 1g.5gb
    GPU_I_ID: "7"
    Hostname: node-a
    DCGM_FI_DRIVER_VERSION: 580.126.09
  - {<<: *first, GPU_I_ID: "8"}
families: # the type, then each row's value
  DCGM_FI_DEV_SM_CLOCK: [gauge, 210, 210]
  DCGM_FI_DEV_MEM_CLOCK: [gauge, 1215, 1215]
  DCGM_FI_DEV_MEMORY_TEMP: [gauge, 37, 37]
  DCGM_FI_DEV_GPU_TEMP: [gauge, 31, 31]
  DCGM_FI_DEV_POWER_USAGE: [gauge, 52, 52]
  DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION: [counter, 4494360000, 4494360000]
  DCGM_FI_DEV_PCIE_REPLAY_COUNTER: [counter, 0, 0]
  DCGM_FI_DEV_FB_FREE: [gauge, 4858, 858]
  DCGM_FI_DEV_FB_USED: [gauge, 6, 4006]
  DCGM_FI_DEV_FB_RESERVED: [gauge, 0, 0]
  DCGM_FI_DEV_NVLINK_BANDWIDTH_TOTAL: [counter, 0, 0]
  DCGM_FI_DEV_VGPU_LICENSE_STATUS: [gauge, 0, 0]
only_in_dcgm_exporter:
  - DCGM_FI_DEV_XID_ERRORS
  - DCGM_FI_PROF_GR_ENGINE_ACTIVE
  - DCGM_FI_PROF_PIPE_TENSOR_ACTIVE
  - DCGM_FI_PROF_DRAM_ACTIVE
