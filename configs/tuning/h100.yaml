# From `tilejit tune benchmarks/workloads/*.yaml prepare=yes` on an H100 80GB HBM3: the winners that beat the cost model.
version: 1
records:
- gpu: h100
  problem: {op: gemm, a: bf16, b: nvfp4, out: bf16, prepare: yes, m: 1, n: 8192, k: 8192}
  tile: {kernel: wgmma, BLOCK_M: 8, BLOCK_N: 64, BLOCK_K: 512, stages: 4, warps: 8, rep_m: 1, rep_n: 1, rep_k: 8, split: 2, resident: 2, arrange: false, warps_n: 4, staged: false, decode_k: 64}
  us: 14.387
  default_us: 15.445
  kernels: 1
- gpu: h100
  problem: {op: gemm, a: bf16, b: nvfp4, out: bf16, prepare: yes, m: 1, n: 28672, k: 4096}
  tile: {kernel: wgmma, BLOCK_M: 8, BLOCK_N: 128, BLOCK_K: 512, stages: 4, warps: 8, rep_m: 1, rep_n: 1, rep_k: 8, split: 1, resident: 1, arrange: false, warps_n: 8, staged: false, decode_k: 64}
  us: 24.651
  default_us: 26.629
  kernels: 1
- gpu: h100
  problem: {op: gemm, a: bf16, b: nvfp4, out: bf16, prepare: yes, m: 16, n: 6144, k: 4096}
  tile: {kernel: wgmma, BLOCK_M: 16, BLOCK_N: 64, BLOCK_K: 512, stages: 3, warps: 4, rep_m: 1, rep_n: 1, rep_k: 8, split: 2, resident: 2, arrange: false, warps_n: 4, staged: false, decode_k: 64}
  us: 7.309
  default_us: 8.163
  kernels: 1
- gpu: h100
  problem: {op: gemm, a: bf16, b: nvfp4, out: bf16, prepare: yes, m: 64, n: 28672, k: 4096}
  tile: {kernel: wgmma, BLOCK_M: 64, BLOCK_N: 256, BLOCK_K: 256, stages: 3, warps: 16, rep_m: 1, rep_n: 2, rep_k: 4, split: 1, resident: 1, arrange: false, warps_n: 16, staged: false, decode_k: 32}
  us: 32.778
  default_us: 33.978
  kernels: 1
- gpu: h100
  problem: {op: gemm, a: bf16, b: mxfp4, out: bf16, prepare: yes, m: 16, n: 5760, k: 2880}
  tile: {kernel: wgmma, BLOCK_M: 16, BLOCK_N: 64, BLOCK_K: 512, stages: 3, warps: 4, rep_m: 1, rep_n: 1, rep_k: 4, split: 2, resident: 2, arrange: false, warps_n: 4, staged: false, decode_k: 64}
  us: 6.100
  default_us: 6.671
  kernels: 1
- gpu: h100
  problem: {op: gemm, a: fp8-row, b: mxfp4, out: bf16, prepare: yes, m: 16, n: 8192, k: 8192}
  tile: {kernel: wgmma, BLOCK_M: 16, BLOCK_N: 64, BLOCK_K: 512, stages: 4, warps: 4, rep_m: 1, rep_n: 1, rep_k: 4, split: 2, resident: 2, arrange: false, warps_n: 4, staged: false, decode_k: 128}
  us: 16.628
  default_us: 18.017
  kernels: 1
- gpu: h100
  problem: {op: gemm, a: fp8-row, b: fp8-row, out: bf16, prepare: yes, m: 16, n: 28672, k: 4096}
  tile: {kernel: wgmma, BLOCK_M: 16, BLOCK_N: 128, BLOCK_K: 256, stages: 3, warps: 8, rep_m: 1, rep_n: 1, rep_k: 1, split: 2, resident: 2, arrange: false, warps_n: 8, staged: false, decode_k: 128}
  us: 40.347
  default_us: 41.911
  kernels: 1
