# Hopper. `stages` is left out, and so fills the shared memory.
tiles:
  - &narrow {kernel: wgmma, BLOCK_M: [8, 16, 24, 32, 48, 64, 80, 96], BLOCK_N: 64, BLOCK_K: [256, 512], warps: [4, 8],
             resident: [1, 2, 3], arrange: [false, true], split: [1, 2, 3, 4, 6, 8], stream_k: [false, true],
             reorder: [false, true]}
  - {<<: *narrow, BLOCK_N: 128, warps: 8}
  - {<<: *narrow, BLOCK_N: 256, BLOCK_K: 256, warps: 16, resident: 1}
  - &wide {kernel: wgmma, BLOCK_M: [96, 112, 128, 144, 160, 176, 192, 208, 224, 256], BLOCK_N: [128, 192, 256],
           arrange: [false, true], staged: [false, true], split: [1, 2, 3, 4], stream_k: [false, true],
           reorder: [false, true]}
  - {<<: *wide, BLOCK_M: 128, BLOCK_N: 64, BLOCK_K: 256, warps: 8}
  - {kernel: wgmma, BLOCK_M: [128, 192, 256], BLOCK_N: 128, staged: [false, true], expand: true,
     stream_k: [false, true]}
  - {kernel: wgmma, swap: true, BLOCK_M: 128, BLOCK_N: [128, 256], stream_k: [false, true], expand: [false, true]}
  - {kernel: wgmma, shrink: true, BLOCK_M: [16, 32, 48, 64, 96], BLOCK_N: [64, 128, 192], BLOCK_K: 256, resident: [1, 2, 3],
     reorder: [false, true], fast: [false, true]}
  - {kernel: wgmma, shrink: true, BLOCK_M: [128, 144, 160, 192], BLOCK_N: 128, staged: [false, true], fast: [false, true]}
  - {<<: *narrow, fast: true, BLOCK_M: [32, 48, 64, 80, 96, 128], BLOCK_N: [64, 128], BLOCK_K: 256}
  - {<<: *wide, fast: true, BLOCK_M: [64, 96, 112, 128, 144, 160, 176, 192, 224, 256], BLOCK_K: [128, 256]}
