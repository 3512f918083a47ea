version: 1
records:
- gpu: h100
  problem: {op: gemm, a: bf16, b: nvfp4, out: bf16, m: 64, n: 8192, k: 8192}
  tile: {kernel: mma, BLOCK_M: 64, BLOCK_N: 64, BLOCK_K: 128, stages: 3, warps: 4, rep_m: 1, rep_n: 1, rep_k: 2, A_FIRST: false, split: 1, resident: 1}
  us: 27.125
  default_us: 30.000
  kernels: 1
- gpu: h200
  problem: {op: quantize, a: f16, to: mxfp4, scales: 128x4, scale_rule: rceil, batch: 2, m: 4096, k: 4096}
  tile: {kernel: quantize, warps: 8}
  us: 0.050
  kernels: 1
