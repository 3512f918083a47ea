{kernel: wgmma, BLOCK_M: 128, BLOCK_N: 128, BLOCK_K: 128, stages: 4, warps: 8, split: 1, resident: 1, arrange: 1, warps_n: 8, staged: 1, decode_k: 64}
