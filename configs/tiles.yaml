# The short list: the tiles that the cost model picks from where there is no tuning record. Each entry is a search
# space. `split` only shapes the launch, so its values share one kernel.
tiles:
  - {kernel: gemv, BLOCK_M: [1, 4], BLOCK_N: [1, 4], warps: [1, 2, 4]}
  - {kernel: direct, BLOCK_M: [8, 16], BLOCK_N: 64, BLOCK_K: 2048, warps: 8, resident: [1, 2], split: [1, 2, 4]}
  - {kernel: wgmma, BLOCK_M: [32, 64, 128, 256], split: [1, 2, 3, 4]}
  - {kernel: mma, BLOCK_M: [32, 64, 128], BLOCK_N: [64, 128], stages: 2}
  # Quantizers. What is left out follows from K and the scale layout.
  - {kernel: quantize}
  - {kernel: quantize, BLOCK_M: 1, warps: [4, 8, 16]}
  - {kernel: quantize, BLOCK_M: [4, 8, 16], BLOCK_K: 512, warps: 4}
  - {kernel: quantize, BLOCK_M: [16, 32, 64], BLOCK_K: 128, warps: 4}
