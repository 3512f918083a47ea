# A few rows. Each warp has 16 rows of b: with more, its ring of weights does not fit in registers.
tiles:
  - &small {kernel: direct, BLOCK_M: [1, 4], BLOCK_N: 16, warps_n: 1, BLOCK_K: 4096, stages: [2, 4], warps: 4,
            resident: [4, 6], split: [1, 2, 4]}
  - {<<: *small, BLOCK_N: 32, warps_n: 2}
  - &large {kernel: direct, BLOCK_M: [1, 4, 8, 16], BLOCK_N: 16, warps_n: 1, BLOCK_K: [2048, 4096], stages: [2, 4],
            warps: 8, resident: 2, split: [1, 2, 3, 4, 6, 8]}
  - {<<: *large, BLOCK_N: 32, warps_n: 2}
  - {<<: *large, BLOCK_N: 64, warps_n: 4}
  - {<<: *large, BLOCK_N: 128, warps_n: 8}
  # Short K: a step or two to a warp.
  - {kernel: direct, BLOCK_M: [4, 8, 16], BLOCK_N: 32, warps_n: 2, BLOCK_K: 512, stages: 1, warps: 8, resident: 2}
  # Small N: few clusters of 8 fit on a GPU, so their tiles are a little wider than a power of two.
  - &deep {kernel: direct, BLOCK_M: [8, 16], BLOCK_N: 144, warps_n: 9, BLOCK_K: 1024, stages: [2, 4], warps: 9,
           resident: [1, 2], split: 8}
  - {<<: *deep, BLOCK_N: 160, warps_n: 10, warps: 10}
