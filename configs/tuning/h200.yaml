# From `tilejit tune` on layers of Llama-3.1-8B, Llama-3.3-70B and gpt-oss-20b, on an H200:
# the winners that beat the cost model by 2%.
version: 1
records:
- gpu: h200
  problem: {op: gemm, a: bf16, b: nvfp4, out: bf16, prepare: yes, m: 1, n: 8192, k: 8192}
  tile: {kernel: wgmma, BLOCK_M: 8, BLOCK_N: 64, BLOCK_K: 512, stages: 4, warps: 8, rep_m: 1, rep_n: 1, rep_k: 8, split: 2, resident: 2, arrange: false, warps_n: 4, staged: false, decode_k: 64, expand: false}
  us: 11.635
  default_us: 12.688
  kernels: 2
- gpu: h200
  problem: {op: gemm, a: bf16, b: nvfp4, out: bf16, prepare: yes, m: 16, n: 8192, k: 8192}
  tile: {kernel: wgmma, BLOCK_M: 16, BLOCK_N: 64, BLOCK_K: 512, stages: 3, warps: 8, rep_m: 1, rep_n: 1, rep_k: 8, split: 2, resident: 2, arrange: false, warps_n: 4, staged: false, decode_k: 64, expand: false}
  us: 12.689
  default_us: 13.505
  kernels: 2
- gpu: h200
  problem: {op: gemm, a: bf16, b: nvfp4, out: bf16, prepare: yes, m: 64, n: 28672, k: 4096}
  tile: {kernel: wgmma, BLOCK_M: 64, BLOCK_N: 256, BLOCK_K: 256, stages: 3, warps: 16, rep_m: 1, rep_n: 2, rep_k: 4, split: 1, resident: 1, arrange: false, warps_n: 16, staged: false, decode_k: 32, expand: false}
  us: 30.082
  default_us: 31.053
  kernels: 2
- gpu: h200
  problem: {op: gemm, a: bf16, b: nvfp4, out: bf16, prepare: yes, m: 1, n: 4096, k: 14336}
  tile: {kernel: direct, BLOCK_M: 1, BLOCK_N: 16, BLOCK_K: 4096, stages: 4, warps: 4, rep_m: 1, rep_n: 1, rep_k: 64, split: 2, resident: 4, warps_n: 1}
  us: 11.380
  default_us: 11.676
  kernels: 2
- gpu: h200
  problem: {op: gemm, a: bf16, b: nvfp4, out: bf16, prepare: yes, m: 64, n: 6144, k: 4096}
  tile: {kernel: wgmma, BLOCK_M: 64, BLOCK_N: 64, BLOCK_K: 256, stages: 5, warps: 8, rep_m: 1, rep_n: 1, rep_k: 4, split: 1, resident: 1, arrange: false, warps_n: 4, staged: false, decode_k: 64, expand: false}
  us: 9.629
  default_us: 10.104
  kernels: 2
- gpu: h200
  problem: {op: gemm, a: bf16, b: mxfp4, out: bf16, prepare: yes, epilogue: swiglu-oss, groups: 32, m: 4, n: 5760, k: 2880}
  tile: {kernel: direct, BLOCK_M: 1, BLOCK_N: 32, BLOCK_K: 4096, stages: 2, warps: 4, rep_m: 1, rep_n: 1, rep_k: 32, split: 1, resident: 6, warps_n: 2}
  us: 15.051
  default_us: 15.852
  kernels: 2
- gpu: h200
  problem: {op: gemm, a: bf16, b: mxfp4, out: bf16, prepare: yes, groups: 32, m: 64, n: 2880, k: 2880}
  tile: {kernel: wgmma, BLOCK_M: 8, BLOCK_N: 64, BLOCK_K: 512, stages: 4, warps: 4, rep_m: 1, rep_n: 1, rep_k: 4, split: 1, resident: 2, arrange: false, warps_n: 4, staged: false, decode_k: 64, expand: false}
  us: 44.058
  default_us: 48.715
  kernels: 2
- gpu: h200
  problem: {op: gemm, a: bf16, b: mxfp4, out: bf16, prepare: yes, groups: 32, m: 1024, n: 2880, k: 2880}
  tile: {kernel: wgmma, BLOCK_M: 48, BLOCK_N: 256, BLOCK_K: 256, stages: 3, warps: 16, rep_m: 1, rep_n: 2, rep_k: 2, split: 1, resident: 1, arrange: false, warps_n: 16, staged: false, decode_k: 32, expand: false}
  us: 65.062
  default_us: 66.422
  kernels: 2
