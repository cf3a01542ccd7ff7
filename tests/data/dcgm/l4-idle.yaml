# What dcgm-exporter 4.8.2 serves by default for an idle L4, with the simulated GPU's values.
scenario:
  gpus: [{minor: 3, model: L4}]
rows:
  - gpu: "0"
    UUID: GPU-00000003-1111-2222-3333-444444444444
    pci_bus_id: "00000000:4A:00.0"
    device: nvidia0
    modelName: NVIDIA L4
    Hostname: node-a
    DCGM_FI_DRIVER_VERSION: 580.126.09
families: # the type, then each row's value
  DCGM_FI_DEV_SM_CLOCK: [gauge, 210]
  DCGM_FI_DEV_MEM_CLOCK: [gauge, 6251]
  DCGM_FI_DEV_GPU_TEMP: [gauge, 34]
  DCGM_FI_DEV_POWER_USAGE: [gauge, 16]
  DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION: [counter, 1382880000] # 16 W for a day and 30 s, in mJ
  DCGM_FI_DEV_PCIE_REPLAY_COUNTER: [counter, 0]
  DCGM_FI_DEV_GPU_UTIL: [gauge, 0]
  DCGM_FI_DEV_MEM_COPY_UTIL: [gauge, 0]
  DCGM_FI_DEV_ENC_UTIL: [gauge, 0]
  DCGM_FI_DEV_DEC_UTIL: [gauge, 0]
  DCGM_FI_DEV_FB_FREE: [gauge, 22563]
  DCGM_FI_DEV_FB_USED: [gauge, 0]
  DCGM_FI_DEV_FB_RESERVED: [gauge, 471]
  DCGM_FI_DEV_UNCORRECTABLE_REMAPPED_ROWS: [counter, 0]
  DCGM_FI_DEV_CORRECTABLE_REMAPPED_ROWS: [counter, 0]
  DCGM_FI_DEV_ROW_REMAP_FAILURE: [gauge, 0]
  DCGM_FI_DEV_VGPU_LICENSE_STATUS: [gauge, 0]
only_in_dcgm_exporter:
  - DCGM_FI_DEV_MEMORY_TEMP
  - DCGM_FI_PROF_GR_ENGINE_ACTIVE
  - DCGM_FI_PROF_PIPE_TENSOR_ACTIVE
  - DCGM_FI_PROF_DRAM_ACTIVE
  - DCGM_FI_PROF_PCIE_TX_BYTES
  - DCGM_FI_PROF_PCIE_RX_BYTES
