# From `tilejit tune benchmarks/workloads/models.yaml` on an H200:
# the winners that beat the cost model by 2%.
version: 1
records:
- gpu: h200
  problem: {op: gemm, a: bf16, b: nvfp4, out: bf16, prepare: yes, m: 1, n: 4096, k: 4096}
  tile: {kernel: direct, BLOCK_M: 1, BLOCK_N: 16, BLOCK_K: 4096, stages: 2, warps: 8, rep_m: 1, rep_n: 1, rep_k: 64, split: 1, resident: 2, warps_n: 1}
  us: 5.421
  default_us: 5.650
  kernels: 3
- gpu: h200
  problem: {op: gemm, a: bf16, b: nvfp4, out: bf16, prepare: yes, m: 1, n: 4096, k: 14336}
  tile: {kernel: wgmma, BLOCK_M: 8, BLOCK_N: 64, BLOCK_K: 512, stages: 8, warps: 8, rep_m: 1, rep_n: 1, rep_k: 8, split: 2, resident: 1, arrange: false, warps_n: 4, staged: false, decode_k: 64, expand: false}
  us: 12.015
  default_us: 12.824
  kernels: 3
- gpu: h200
  problem: {op: gemm, a: bf16, b: nvfp4, out: bf16, prepare: yes, m: 1, n: 6144, k: 4096}
  tile: {kernel: direct, BLOCK_M: 1, BLOCK_N: 16, BLOCK_K: 4096, stages: 2, warps: 4, rep_m: 1, rep_n: 1, rep_k: 64, split: 2, resident: 6, warps_n: 1}
  us: 6.641
  default_us: 7.137
  kernels: 3
- gpu: h200
  problem: {op: gemm, a: bf16, b: nvfp4, out: bf16, prepare: yes, m: 1, n: 8192, k: 8192}
  tile: {kernel: wgmma, BLOCK_M: 8, BLOCK_N: 64, BLOCK_K: 512, stages: 8, warps: 8, rep_m: 1, rep_n: 1, rep_k: 8, split: 1, resident: 1, arrange: false, warps_n: 4, staged: false, decode_k: 64, expand: false}
  us: 12.591
  default_us: 14.104
  kernels: 3
- gpu: h200
  problem: {op: gemm, a: bf16, b: nvfp4, out: bf16, prepare: yes, m: 8, n: 4096, k: 4096}
  tile: {kernel: wgmma, BLOCK_M: 8, BLOCK_N: 64, BLOCK_K: 512, stages: 4, warps: 8, rep_m: 1, rep_n: 1, rep_k: 8, split: 2, resident: 2, arrange: false, warps_n: 4, staged: false, decode_k: 64, expand: false}
  us: 5.429
  default_us: 5.661
  kernels: 3
- gpu: h200
  problem: {op: gemm, a: bf16, b: nvfp4, out: bf16, prepare: yes, m: 16, n: 2048, k: 4096}
  tile: {kernel: wgmma, BLOCK_M: 16, BLOCK_N: 64, BLOCK_K: 512, stages: 3, warps: 4, rep_m: 1, rep_n: 1, rep_k: 8, split: 3, resident: 2, arrange: false, warps_n: 4, staged: false, decode_k: 64, expand: false}
  us: 5.029
  default_us: 5.377
  kernels: 3
- gpu: h200
  problem: {op: gemm, a: bf16, b: nvfp4, out: bf16, prepare: yes, m: 16, n: 4096, k: 4096}
  tile: {kernel: wgmma, BLOCK_M: 16, BLOCK_N: 64, BLOCK_K: 256, stages: 6, warps: 8, rep_m: 1, rep_n: 1, rep_k: 4, split: 2, resident: 2, arrange: false, warps_n: 4, staged: false, decode_k: 64, expand: false}
  us: 5.881
  default_us: 6.003
  kernels: 3
- gpu: h200
  problem: {op: gemm, a: bf16, b: nvfp4, out: bf16, prepare: yes, m: 32, n: 2048, k: 4096}
  tile: {kernel: wgmma, BLOCK_M: 32, BLOCK_N: 64, BLOCK_K: 256, stages: 4, warps: 4, rep_m: 1, rep_n: 1, rep_k: 4, split: 3, resident: 2, arrange: false, warps_n: 4, staged: false, decode_k: 64, expand: false}
  us: 5.719
  default_us: 5.971
  kernels: 3
- gpu: h200
  problem: {op: gemm, a: bf16, b: nvfp4, out: bf16, prepare: yes, m: 32, n: 5120, k: 2048}
  tile: {kernel: wgmma, BLOCK_M: 32, BLOCK_N: 64, BLOCK_K: 256, stages: 8, warps: 8, rep_m: 1, rep_n: 1, rep_k: 4, split: 1, resident: 1, arrange: false, warps_n: 4, staged: false, decode_k: 64, expand: false}
  us: 5.548
  default_us: 6.279
  kernels: 3
- gpu: h200
  problem: {op: gemm, a: bf16, b: nvfp4, out: bf16, prepare: yes, epilogue: swiglu, m: 1, n: 57344, k: 8192}
  tile: {kernel: wgmma, BLOCK_M: 8, BLOCK_N: 64, BLOCK_K: 512, stages: 4, warps: 8, rep_m: 1, rep_n: 1, rep_k: 8, split: 1, resident: 2, arrange: false, warps_n: 4, staged: false, decode_k: 64, expand: false}
  us: 76.184
  default_us: 84.628
  kernels: 3
- gpu: h200
  problem: {op: gemm, a: bf16, b: nvfp4, out: bf16, prepare: yes, epilogue: swiglu, m: 16, n: 28672, k: 4096}
  tile: {kernel: wgmma, BLOCK_M: 16, BLOCK_N: 128, BLOCK_K: 256, stages: 4, warps: 8, rep_m: 1, rep_n: 1, rep_k: 4, split: 1, resident: 2, arrange: false, warps_n: 8, staged: false, decode_k: 64, expand: false}
  us: 22.309
  default_us: 23.144
  kernels: 3
- gpu: h200
  problem: {op: gemm, a: bf16, b: nvfp4, out: bf16, prepare: yes, epilogue: swiglu, m: 16, n: 57344, k: 8192}
  tile: {kernel: wgmma, BLOCK_M: 16, BLOCK_N: 256, BLOCK_K: 256, stages: 4, warps: 16, rep_m: 1, rep_n: 2, rep_k: 4, split: 1, resident: 1, arrange: false, warps_n: 16, staged: false, decode_k: 32, expand: false, stream_k: true}
  us: 85.075
  default_us: 93.760
  kernels: 3
- gpu: h200
  problem: {op: gemm, a: bf16, b: nvfp4, out: bf16, prepare: yes, epilogue: swiglu, m: 32, n: 57344, k: 8192}
  tile: {kernel: wgmma, BLOCK_M: 32, BLOCK_N: 128, BLOCK_K: 512, stages: 3, warps: 8, rep_m: 1, rep_n: 1, rep_k: 8, split: 1, resident: 1, arrange: false, warps_n: 8, staged: false, decode_k: 64, expand: false, stream_k: true}
  us: 98.733
  default_us: 124.451
  kernels: 3
- gpu: h200
  problem: {op: gemm, a: bf16, quantize_a: fp8-group, b: fp8-block, out: bf16, prepare: yes, m: 16, n: 5120, k: 8192}
  tile: {kernel: wgmma, BLOCK_M: 16, BLOCK_N: 64, BLOCK_K: 256, stages: 5, warps: 4, rep_m: 1, rep_n: 1, rep_k: 1, split: 2, resident: 2, arrange: false, warps_n: 4, staged: false, decode_k: 128, expand: false}
  us: 13.613
  default_us: 13.989
  kernels: 3
- gpu: h200
  problem: {op: gemm, a: bf16, quantize_a: fp8-group, b: fp8-block, out: bf16, prepare: yes, m: 32, n: 5120, k: 25600}
  tile: {kernel: wgmma, BLOCK_M: 32, BLOCK_N: 64, BLOCK_K: 512, stages: 4, warps: 8, rep_m: 1, rep_n: 1, rep_k: 1, split: 1, resident: 1, arrange: false, warps_n: 4, staged: false, decode_k: 128, expand: false}
  us: 37.339
  default_us: 41.800
  kernels: 3
- gpu: h200
  problem: {op: gemm, a: bf16, quantize_a: fp8-group, b: fp8-block, out: bf16, prepare: yes, m: 64, n: 5120, k: 25600}
  tile: {kernel: wgmma, BLOCK_M: 64, BLOCK_N: 128, BLOCK_K: 256, stages: 4, warps: 8, rep_m: 1, rep_n: 1, rep_k: 1, split: 2, resident: 1, arrange: false, warps_n: 8, staged: false, decode_k: 128, expand: false}
  us: 41.307
  default_us: 42.506
  kernels: 3
- gpu: h200
  problem: {op: gemm, a: bf16, quantize_a: fp8-group, b: fp8-block, out: bf16, prepare: yes, epilogue: swiglu, m: 16, n: 51200, k: 5120}
  tile: {kernel: wgmma, BLOCK_M: 16, BLOCK_N: 64, BLOCK_K: 256, stages: 3, warps: 4, rep_m: 1, rep_n: 1, rep_k: 1, split: 2, resident: 3, arrange: false, warps_n: 4, staged: false, decode_k: 128, expand: false}
  us: 65.147
  default_us: 68.812
  kernels: 3
- gpu: h200
  problem: {op: gemm, a: bf16, quantize_a: fp8-group, b: fp8-block, out: bf16, prepare: yes, epilogue: swiglu, m: 32, n: 51200, k: 5120}
  tile: {kernel: wgmma, BLOCK_M: 32, BLOCK_N: 64, BLOCK_K: 512, stages: 4, warps: 4, rep_m: 1, rep_n: 1, rep_k: 1, split: 1, resident: 1, arrange: false, warps_n: 4, staged: false, decode_k: 128, expand: false}
  us: 66.586
  default_us: 68.692
  kernels: 3
- gpu: h200
  problem: {op: gemm, a: bf16, b: int4, out: bf16, group_size: 128, b_scale_type: bf16, prepare: yes, m: 1, n: 4096, k: 4096}
  tile: {kernel: direct, BLOCK_M: 1, BLOCK_N: 16, BLOCK_K: 4096, stages: 2, warps: 8, rep_m: 1, rep_n: 1, rep_k: 8, split: 1, resident: 2, warps_n: 1}
  us: 4.935
  default_us: 5.112
  kernels: 3
- gpu: h200
  problem: {op: gemm, a: bf16, b: int4, out: bf16, group_size: 128, b_scale_type: bf16, prepare: yes, m: 1, n: 4096, k: 14336}
  tile: {kernel: direct, BLOCK_M: 4, BLOCK_N: 16, BLOCK_K: 4096, stages: 4, warps: 4, rep_m: 1, rep_n: 1, rep_k: 8, split: 2, resident: 4, warps_n: 1}
  us: 11.064
  default_us: 11.339
  kernels: 3
- gpu: h200
  problem: {op: gemm, a: bf16, b: int4, out: bf16, group_size: 128, b_scale_type: bf16, prepare: yes, m: 1, n: 6144, k: 4096}
  tile: {kernel: direct, BLOCK_M: 1, BLOCK_N: 16, BLOCK_K: 4096, stages: 2, warps: 4, rep_m: 1, rep_n: 1, rep_k: 8, split: 2, resident: 6, warps_n: 1}
  us: 5.895
  default_us: 6.500
  kernels: 3
- gpu: h200
  problem: {op: gemm, a: bf16, b: int4, out: bf16, group_size: 128, b_scale_type: bf16, prepare: yes, m: 16, n: 4096, k: 4096}
  tile: {kernel: wgmma, BLOCK_M: 16, BLOCK_N: 64, BLOCK_K: 256, stages: 6, warps: 4, rep_m: 1, rep_n: 1, rep_k: 1, split: 2, resident: 2, arrange: false, warps_n: 4, staged: false, decode_k: 64, expand: false}
  us: 5.554
  default_us: 5.812
  kernels: 3
- gpu: h200
  problem: {op: gemm, a: bf16, b: int4, out: bf16, group_size: 128, b_scale_type: bf16, prepare: yes, m: 16, n: 6144, k: 4096}
  tile: {kernel: wgmma, BLOCK_M: 16, BLOCK_N: 64, BLOCK_K: 256, stages: 6, warps: 4, rep_m: 1, rep_n: 1, rep_k: 1, split: 2, resident: 2, arrange: false, warps_n: 4, staged: false, decode_k: 64, expand: false}
  us: 7.292
  default_us: 7.932
  kernels: 3
- gpu: h200
  problem: {op: gemm, a: bf16, b: int4, out: bf16, group_size: 128, b_scale_type: bf16, prepare: yes, m: 32, n: 6144, k: 4096}
  tile: {kernel: wgmma, BLOCK_M: 32, BLOCK_N: 64, BLOCK_K: 256, stages: 4, warps: 4, rep_m: 1, rep_n: 1, rep_k: 1, split: 2, resident: 2, arrange: false, warps_n: 4, staged: false, decode_k: 64, expand: false}
  us: 8.066
  default_us: 8.794
  kernels: 3
- gpu: h200
  problem: {op: gemm, a: bf16, b: int4, out: bf16, group_size: 128, b_scale_type: bf16, prepare: yes, epilogue: swiglu, m: 16, n: 28672, k: 4096}
  tile: {kernel: wgmma, BLOCK_M: 16, BLOCK_N: 128, BLOCK_K: 256, stages: 4, warps: 8, rep_m: 1, rep_n: 1, rep_k: 1, split: 1, resident: 2, arrange: false, warps_n: 8, staged: false, decode_k: 32, expand: false}
  us: 19.750
  default_us: 20.496
  kernels: 3
- gpu: h200
  problem: {op: gemm, a: bf16, b: int4, out: bf16, group_size: 128, b_scale_type: bf16, prepare: yes, epilogue: swiglu, m: 32, n: 28672, k: 4096}
  tile: {kernel: wgmma, BLOCK_M: 32, BLOCK_N: 256, BLOCK_K: 256, stages: 4, warps: 16, rep_m: 1, rep_n: 2, rep_k: 1, split: 1, resident: 1, arrange: false, warps_n: 16, staged: false, decode_k: 32, expand: false}
  us: 23.054
  default_us: 23.731
  kernels: 3
- gpu: h200
  problem: {op: gemm, a: bf16, b: mxfp4, out: bf16, prepare: yes, groups: 32, m: 4, n: 2880, k: 2880}
  tile: {kernel: direct, BLOCK_M: 1, BLOCK_N: 16, BLOCK_K: 4096, stages: 2, warps: 4, rep_m: 1, rep_n: 1, rep_k: 32, split: 1, resident: 6, warps_n: 1}
  us: 9.797
  default_us: 10.853
  kernels: 3
- gpu: h200
  problem: {op: gemm, a: bf16, b: mxfp4, out: bf16, prepare: yes, groups: 32, m: 16, n: 2880, k: 2880}
  tile: {kernel: wgmma, BLOCK_M: 8, BLOCK_N: 64, BLOCK_K: 512, stages: 4, warps: 4, rep_m: 1, rep_n: 1, rep_k: 4, split: 1, resident: 2, arrange: false, warps_n: 4, staged: false, decode_k: 64, expand: false}
  us: 24.680
  default_us: 25.877
  kernels: 3
- gpu: h200
  problem: {op: gemm, a: bf16, b: mxfp4, out: bf16, prepare: yes, groups: 32, m: 64, n: 2880, k: 2880}
  tile: {kernel: wgmma, BLOCK_M: 8, BLOCK_N: 64, BLOCK_K: 512, stages: 4, warps: 4, rep_m: 1, rep_n: 1, rep_k: 4, split: 1, resident: 2, arrange: false, warps_n: 4, staged: false, decode_k: 64, expand: false}
  us: 43.492
  default_us: 45.006
  kernels: 3
- gpu: h200
  problem: {op: gemm, a: bf16, b: mxfp4, out: bf16, prepare: yes, groups: 32, m: 128, n: 2880, k: 2880}
  tile: {kernel: wgmma, BLOCK_M: 16, BLOCK_N: 192, BLOCK_K: 256, stages: 6, warps: 12, rep_m: 1, rep_n: 2, rep_k: 2, split: 1, resident: 1, arrange: false, warps_n: 12, staged: false, decode_k: 32, expand: false, shrink: true}
  us: 47.882
  default_us: 50.820
  kernels: 3
- gpu: h200
  problem: {op: gemm, a: bf16, b: mxfp4, out: bf16, prepare: yes, epilogue: swiglu-oss, groups: 32, m: 4, n: 5760, k: 2880}
  tile: {kernel: direct, BLOCK_M: 1, BLOCK_N: 32, BLOCK_K: 4096, stages: 2, warps: 4, rep_m: 1, rep_n: 1, rep_k: 32, split: 1, resident: 6, warps_n: 2}
  us: 16.008
  default_us: 16.735
  kernels: 3
- gpu: h200
  problem: {op: gemm, a: bf16, b: mxfp4, out: bf16, prepare: yes, epilogue: swiglu-oss, groups: 32, m: 16, n: 5760, k: 2880}
  tile: {kernel: wgmma, BLOCK_M: 8, BLOCK_N: 64, BLOCK_K: 512, stages: 4, warps: 4, rep_m: 1, rep_n: 1, rep_k: 4, split: 1, resident: 2, arrange: false, warps_n: 4, staged: false, decode_k: 64, expand: false}
  us: 38.399
  default_us: 39.735
  kernels: 3
- gpu: h200
  problem: {op: gemm, a: bf16, b: nvfp4, out: bf16, prepare: yes, groups: 128, m: 32, n: 2048, k: 768}
  tile: {kernel: wgmma, BLOCK_M: 8, BLOCK_N: 128, BLOCK_K: 256, stages: 9, warps: 8, rep_m: 1, rep_n: 1, rep_k: 4, split: 1, resident: 1, arrange: false, warps_n: 8, staged: false, decode_k: 64, expand: false}
  us: 12.841
  default_us: 13.333
  kernels: 3
- gpu: h200
  problem: {op: gemm, a: bf16, b: nvfp4, out: bf16, prepare: yes, groups: 128, m: 2048, n: 2048, k: 768}
  tile: {kernel: wgmma, BLOCK_M: 24, BLOCK_N: 256, BLOCK_K: 256, stages: 4, warps: 16, rep_m: 1, rep_n: 2, rep_k: 4, split: 1, resident: 1, arrange: false, warps_n: 16, staged: false, decode_k: 32, expand: false}
  us: 41.419
  default_us: 45.238
  kernels: 3
