# The short list: the tiles that the cost model picks from where there is no tuning record. Each entry is a search
# space, and what is illegal for a problem or a GPU drops out. `split` only shapes the launch, so its values share one
# kernel. None of these may spill registers for any pair, since nothing times them before use.
tiles:
  # An FP4 vector: a for BLOCK_M 1, and b for BLOCK_N 1.
  - {kernel: gemv, BLOCK_M: [1, 4], BLOCK_N: [1, 4], BLOCK_K: 4096, warps: 4}
  - {kernel: gemv, BLOCK_M: [1, 8], BLOCK_N: [1, 8], BLOCK_K: 2048, warps: 4}
  - {kernel: gemv, BLOCK_M: [1, 16], BLOCK_N: [1, 16], BLOCK_K: 1024, warps: 4}

  # A few rows.
  - &few {kernel: direct, BLOCK_M: [1, 4], BLOCK_N: 16, warps_n: 1, BLOCK_K: 4096, stages: 4, warps: 4, resident: 4,
          split: [1, 2, 4]}
  - {<<: *few, BLOCK_N: 32, warps_n: 2}
  - {<<: *few, warps: 8, resident: 2}
  - {<<: *few, BLOCK_M: [1, 4, 8], BLOCK_N: 32, warps_n: 2, warps: 8, resident: 2}
  - {<<: *few, BLOCK_M: 8, BLOCK_N: 64, warps_n: 4, warps: 8, resident: 2}
  - &several {kernel: direct, BLOCK_M: [8, 16], BLOCK_N: 32, warps_n: 2, BLOCK_K: 2048, stages: 2, warps: 8,
              resident: 2, split: [1, 2, 4, 8]}
  - {<<: *several, BLOCK_N: 64, warps_n: 4}
  - {<<: *several, BLOCK_N: 128, warps_n: 8}
  - {<<: *several, BLOCK_M: 8, BLOCK_K: 512, stages: 1, split: 1}

  # Hopper, where memory is the bound.
  - &hopper {kernel: wgmma, BLOCK_M: [8, 16, 24, 32], BLOCK_N: 64, BLOCK_K: 512, warps: 8, arrange: [false, true],
             split: [1, 2, 3, 4], reorder: [false, true]}
  - {<<: *hopper, BLOCK_K: 256, warps: 4, resident: [2, 3], split: [1, 2, 4]}
  - {<<: *hopper, BLOCK_M: [8, 16], warps: 4, resident: 2, split: [1, 2, 4]}
  - {<<: *hopper, BLOCK_M: [8, 16, 24], BLOCK_N: 128}
  - {<<: *hopper, BLOCK_M: [8, 16, 24, 32, 48, 64], BLOCK_N: 128, BLOCK_K: 256}
  - {<<: *hopper, BLOCK_M: [48, 64, 96, 128], BLOCK_K: 256, reorder: false}
  - &medium {<<: *hopper, BLOCK_M: [80, 96], BLOCK_N: 128, BLOCK_K: 256, reorder: false}
  - {<<: *hopper, BLOCK_M: 8, BLOCK_N: 128, BLOCK_K: 256, resident: 2, arrange: false}
  - {<<: *medium, BLOCK_M: [40, 56], arrange: false}

  # Hopper, where the tensor cores are. 144 rows hold a group of about 128.
  - &large {<<: *medium, BLOCK_M: [96, 128, 160, 192, 256], BLOCK_K: 128}
  - {<<: *large, BLOCK_M: 160, BLOCK_N: 192, warps: 12}
  - {<<: *large, BLOCK_M: 128, BLOCK_N: 256}
  - {<<: *large, BLOCK_M: [208, 224], arrange: false}
  - &staged {kernel: wgmma, BLOCK_M: [128, 144, 160, 192, 256], BLOCK_N: 128, staged: true, arrange: [false, true]}
  - {kernel: wgmma, BLOCK_M: [192, 256], BLOCK_N: 128, staged: [false, true], expand: true, stream_k: [false, true]}
  - {<<: *staged, BLOCK_M: 128, BLOCK_N: 256, arrange: false}

  # Hopper, where the last wave would be mostly empty. These arrange only the tokens that need it.
  - &shared {kernel: wgmma, BLOCK_M: [8, 16, 24, 32, 48, 64], BLOCK_N: 128, BLOCK_K: 256, stream_k: true,
             reorder: [false, true]}
  - {<<: *shared, BLOCK_M: [80, 96], reorder: false}
  - &shared_large {kernel: wgmma, BLOCK_M: [96, 128, 160, 192, 224, 256], BLOCK_N: 128, stream_k: true}
  - {<<: *shared_large, BLOCK_M: 160, BLOCK_N: 192}
  - {<<: *shared_large, BLOCK_M: [128, 144, 160, 192], staged: true}

  # Hopper, for groups, whose sizes differ.
  - &groups {kernel: wgmma, shrink: true, BLOCK_M: [32, 48, 64, 96], BLOCK_N: 128, BLOCK_K: 256, fast: [false, true],
             reorder: [false, true]}
  - {<<: *groups, BLOCK_M: [16, 32], BLOCK_N: 64, warps: 4, resident: 2, fast: false}
  - {<<: *groups, BLOCK_M: [128, 144, 160, 192], BLOCK_K: 128, staged: [false, true], reorder: false}

  # Hopper, for FP8 tokens with block scales.
  - {kernel: wgmma, swap: true, BLOCK_M: 128, BLOCK_N: [128, 256], stream_k: [false, true], expand: [false, true]}

  # Hopper, with FP8 tokens that a pass has reordered for FP4 weights.
  - &reordered {<<: *medium, arrange: true, reorder: true, stream_k: [false, true]}
  - {<<: *reordered, BLOCK_M: [48, 64, 96, 128], BLOCK_N: 64, stream_k: false}
  - {<<: *reordered, BLOCK_M: [96, 128, 160, 192, 256], BLOCK_K: 128}
  - {<<: *staged, BLOCK_M: [128, 144, 192], arrange: true, reorder: true, stream_k: [false, true]}

  # Hopper, with precision=fast.
  - &fast {kernel: wgmma, fast: true, BLOCK_M: [32, 48, 64, 96, 128], BLOCK_N: 64, BLOCK_K: 256, warps: 8,
           split: [1, 2, 3, 4]}
  - {<<: *fast, BLOCK_M: [32, 48, 64], warps: 4, resident: [2, 3], split: [1, 2, 4], reorder: [false, true]}
  - {<<: *fast, BLOCK_M: [32, 48], BLOCK_N: 128, reorder: [false, true]}
  - {<<: *fast, BLOCK_M: [64, 80, 96, 112, 128, 160], BLOCK_N: 128, stream_k: [false, true]}
  - {<<: *fast, BLOCK_M: [48, 64, 96], BLOCK_N: 192, warps: 12, reorder: [false, true]}
  - {<<: *fast, BLOCK_M: [48, 64, 96, 128], BLOCK_N: 256, BLOCK_K: 128, warps: 16}
  - {<<: *fast, BLOCK_M: [192, 224, 256], BLOCK_N: 128, BLOCK_K: 128, stream_k: [false, true]}
  - {<<: *fast, BLOCK_M: [128, 160, 192], BLOCK_N: 192, BLOCK_K: 128, warps: 12, stream_k: [false, true]}
  - {kernel: wgmma, fast: true, BLOCK_M: [128, 144, 160, 192, 224, 256], BLOCK_N: 128, staged: true,
     stream_k: [false, true]}
  - {kernel: wgmma, fast: true, BLOCK_M: [144, 176], BLOCK_N: 192, staged: true, stream_k: [false, true]}

  # Other GPUs, and the layouts that only mma reads.
  - {kernel: mma, BLOCK_M: [16, 32], BLOCK_N: 64, BLOCK_K: 256, stages: 3, warps: 4, split: [1, 2, 4]}
  - {kernel: mma, BLOCK_M: [64, 128], BLOCK_N: 128, BLOCK_K: 64, stages: 3, warps: 8, split: [1, 2]}

  # Quantizers. What is left out follows from K and the scale layout.
  - {kernel: quantize}
  - {kernel: quantize, BLOCK_M: 1, warps: [4, 8, 16]}
  - {kernel: quantize, BLOCK_M: [4, 8, 16], BLOCK_K: 512, warps: 4}
  - {kernel: quantize, BLOCK_M: [16, 32, 64], BLOCK_K: 128, warps: 4}
