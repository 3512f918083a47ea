# From `tilejit tune benchmarks/workloads/models.yaml` on an H100 80GB HBM3:
# the winners that beat the cost model by 2%.
version: 1
records:
- gpu: h100
  problem: {op: gemm, a: bf16, b: nvfp4, out: bf16, prepare: yes, m: 1, n: 4096, k: 4096}
  tile: {kernel: direct, BLOCK_M: 1, BLOCK_N: 16, BLOCK_K: 4096, stages: 2, warps: 8, rep_m: 1, rep_n: 1, rep_k: 64, split: 1, resident: 2, warps_n: 1}
  us: 5.930
  default_us: 6.205
  kernels: 3
- gpu: h100
  problem: {op: gemm, a: bf16, b: nvfp4, out: bf16, prepare: yes, m: 1, n: 5120, k: 2048}
  tile: {kernel: direct, BLOCK_M: 1, BLOCK_N: 16, BLOCK_K: 4096, stages: 4, warps: 4, rep_m: 1, rep_n: 1, rep_k: 64, split: 1, resident: 4, warps_n: 1}
  us: 4.569
  default_us: 4.914
  kernels: 3
- gpu: h100
  problem: {op: gemm, a: bf16, b: nvfp4, out: bf16, prepare: yes, m: 1, n: 8192, k: 8192}
  tile: {kernel: wgmma, BLOCK_M: 8, BLOCK_N: 64, BLOCK_K: 512, stages: 4, warps: 8, rep_m: 1, rep_n: 1, rep_k: 8, split: 2, resident: 2, arrange: false, warps_n: 4, staged: false, decode_k: 64, expand: false}
  us: 14.739
  default_us: 16.605
  kernels: 3
- gpu: h100
  problem: {op: gemm, a: bf16, b: nvfp4, out: bf16, prepare: yes, m: 8, n: 4096, k: 4096}
  tile: {kernel: wgmma, BLOCK_M: 8, BLOCK_N: 64, BLOCK_K: 512, stages: 4, warps: 8, rep_m: 1, rep_n: 1, rep_k: 8, split: 2, resident: 2, arrange: false, warps_n: 4, staged: false, decode_k: 64, expand: false}
  us: 5.634
  default_us: 5.874
  kernels: 3
- gpu: h100
  problem: {op: gemm, a: bf16, b: nvfp4, out: bf16, prepare: yes, m: 16, n: 2048, k: 4096}
  tile: {kernel: wgmma, BLOCK_M: 16, BLOCK_N: 64, BLOCK_K: 256, stages: 4, warps: 4, rep_m: 1, rep_n: 1, rep_k: 4, split: 4, resident: 3, arrange: false, warps_n: 4, staged: false, decode_k: 64, expand: false}
  us: 4.894
  default_us: 5.510
  kernels: 3
- gpu: h100
  problem: {op: gemm, a: bf16, b: nvfp4, out: bf16, prepare: yes, m: 16, n: 4096, k: 4096}
  tile: {kernel: wgmma, BLOCK_M: 16, BLOCK_N: 64, BLOCK_K: 256, stages: 6, warps: 4, rep_m: 1, rep_n: 1, rep_k: 4, split: 2, resident: 2, arrange: false, warps_n: 4, staged: false, decode_k: 64, expand: false}
  us: 6.110
  default_us: 6.355
  kernels: 3
- gpu: h100
  problem: {op: gemm, a: bf16, b: nvfp4, out: bf16, prepare: yes, m: 16, n: 5120, k: 2048}
  tile: {kernel: wgmma, BLOCK_M: 16, BLOCK_N: 64, BLOCK_K: 256, stages: 4, warps: 4, rep_m: 1, rep_n: 1, rep_k: 4, split: 2, resident: 3, arrange: false, warps_n: 4, staged: false, decode_k: 64, expand: false}
  us: 5.078
  default_us: 5.436
  kernels: 3
- gpu: h100
  problem: {op: gemm, a: bf16, b: nvfp4, out: bf16, prepare: yes, m: 16, n: 8192, k: 28672}
  tile: {kernel: wgmma, BLOCK_M: 24, BLOCK_N: 64, BLOCK_K: 512, stages: 5, warps: 8, rep_m: 1, rep_n: 1, rep_k: 8, split: 1, resident: 1, arrange: false, warps_n: 4, staged: false, decode_k: 64, expand: false}
  us: 46.648
  default_us: 47.929
  kernels: 3
- gpu: h100
  problem: {op: gemm, a: bf16, b: nvfp4, out: bf16, prepare: yes, m: 32, n: 2048, k: 4096}
  tile: {kernel: wgmma, BLOCK_M: 16, BLOCK_N: 64, BLOCK_K: 256, stages: 6, warps: 8, rep_m: 1, rep_n: 1, rep_k: 4, split: 2, resident: 2, arrange: false, warps_n: 4, staged: false, decode_k: 64, expand: false}
  us: 5.731
  default_us: 6.205
  kernels: 3
- gpu: h100
  problem: {op: gemm, a: bf16, b: nvfp4, out: bf16, prepare: yes, m: 32, n: 4096, k: 4096}
  tile: {kernel: wgmma, BLOCK_M: 32, BLOCK_N: 64, BLOCK_K: 256, stages: 8, warps: 8, rep_m: 1, rep_n: 1, rep_k: 4, split: 2, resident: 1, arrange: false, warps_n: 4, staged: false, decode_k: 64, expand: false}
  us: 6.678
  default_us: 7.281
  kernels: 3
- gpu: h100
  problem: {op: gemm, a: bf16, b: nvfp4, out: bf16, prepare: yes, m: 32, n: 4096, k: 14336}
  tile: {kernel: wgmma, BLOCK_M: 32, BLOCK_N: 64, BLOCK_K: 256, stages: 8, warps: 8, rep_m: 1, rep_n: 1, rep_k: 4, split: 2, resident: 1, arrange: false, warps_n: 4, staged: false, decode_k: 64, expand: false}
  us: 14.987
  default_us: 15.325
  kernels: 3
- gpu: h100
  problem: {op: gemm, a: bf16, b: nvfp4, out: bf16, prepare: yes, m: 32, n: 5120, k: 2048}
  tile: {kernel: wgmma, BLOCK_M: 32, BLOCK_N: 64, BLOCK_K: 256, stages: 8, warps: 8, rep_m: 1, rep_n: 1, rep_k: 4, split: 1, resident: 1, arrange: false, warps_n: 4, staged: false, decode_k: 64, expand: false}
  us: 5.598
  default_us: 6.552
  kernels: 3
- gpu: h100
  problem: {op: gemm, a: bf16, b: nvfp4, out: bf16, prepare: yes, m: 32, n: 10240, k: 8192}
  tile: {kernel: wgmma, BLOCK_M: 32, BLOCK_N: 64, BLOCK_K: 256, stages: 4, warps: 4, rep_m: 1, rep_n: 1, rep_k: 4, split: 1, resident: 2, arrange: false, warps_n: 4, staged: false, decode_k: 64, expand: false, stream_k: true}
  us: 22.655
  default_us: 23.515
  kernels: 3
- gpu: h100
  problem: {op: gemm, a: bf16, b: nvfp4, out: bf16, prepare: yes, m: 64, n: 2048, k: 4096}
  tile: {kernel: wgmma, BLOCK_M: 32, BLOCK_N: 64, BLOCK_K: 256, stages: 4, warps: 4, rep_m: 1, rep_n: 1, rep_k: 4, split: 2, resident: 2, arrange: false, warps_n: 4, staged: false, decode_k: 64, expand: false}
  us: 6.368
  default_us: 6.955
  kernels: 3
- gpu: h100
  problem: {op: gemm, a: bf16, b: nvfp4, out: bf16, prepare: yes, epilogue: swiglu, m: 1, n: 28672, k: 4096}
  tile: {kernel: wgmma, BLOCK_M: 8, BLOCK_N: 128, BLOCK_K: 512, stages: 4, warps: 8, rep_m: 1, rep_n: 1, rep_k: 8, split: 1, resident: 1, arrange: false, warps_n: 8, staged: false, decode_k: 64, expand: false}
  us: 24.876
  default_us: 26.159
  kernels: 3
- gpu: h100
  problem: {op: gemm, a: bf16, b: nvfp4, out: bf16, prepare: yes, epilogue: swiglu, m: 1, n: 57344, k: 8192}
  tile: {kernel: wgmma, BLOCK_M: 8, BLOCK_N: 64, BLOCK_K: 512, stages: 4, warps: 8, rep_m: 1, rep_n: 1, rep_k: 8, split: 1, resident: 2, arrange: false, warps_n: 4, staged: false, decode_k: 64, expand: false}
  us: 91.705
  default_us: 98.213
  kernels: 3
- gpu: h100
  problem: {op: gemm, a: bf16, b: nvfp4, out: bf16, prepare: yes, epilogue: swiglu, m: 8, n: 28672, k: 4096}
  tile: {kernel: wgmma, BLOCK_M: 8, BLOCK_N: 128, BLOCK_K: 512, stages: 4, warps: 8, rep_m: 1, rep_n: 1, rep_k: 8, split: 1, resident: 1, arrange: false, warps_n: 8, staged: false, decode_k: 64, expand: false}
  us: 24.890
  default_us: 26.674
  kernels: 3
- gpu: h100
  problem: {op: gemm, a: bf16, b: nvfp4, out: bf16, prepare: yes, epilogue: swiglu, m: 16, n: 57344, k: 8192}
  tile: {kernel: wgmma, BLOCK_M: 16, BLOCK_N: 128, BLOCK_K: 512, stages: 4, warps: 8, rep_m: 1, rep_n: 1, rep_k: 8, split: 1, resident: 1, arrange: false, warps_n: 8, staged: false, decode_k: 64, expand: false, stream_k: true}
  us: 96.133
  default_us: 103.561
  kernels: 3
- gpu: h100
  problem: {op: gemm, a: bf16, b: nvfp4, out: bf16, prepare: yes, epilogue: swiglu, m: 32, n: 57344, k: 8192}
  tile: {kernel: wgmma, BLOCK_M: 32, BLOCK_N: 128, BLOCK_K: 512, stages: 3, warps: 8, rep_m: 1, rep_n: 1, rep_k: 8, split: 1, resident: 1, arrange: false, warps_n: 8, staged: false, decode_k: 64, expand: false, stream_k: true}
  us: 102.287
  default_us: 120.870
  kernels: 3
- gpu: h100
  problem: {op: gemm, a: bf16, quantize_a: fp8-group, b: fp8-block, out: bf16, prepare: yes, m: 1, n: 5120, k: 25600}
  tile: {kernel: wgmma, BLOCK_M: 8, BLOCK_N: 64, BLOCK_K: 256, stages: 4, warps: 4, rep_m: 1, rep_n: 1, rep_k: 1, split: 4, resident: 3, arrange: false, warps_n: 4, staged: false, decode_k: 128, expand: false}
  us: 45.614
  default_us: 47.419
  kernels: 3
- gpu: h100
  problem: {op: gemm, a: bf16, quantize_a: fp8-group, b: fp8-block, out: bf16, prepare: yes, m: 32, n: 5120, k: 25600}
  tile: {kernel: wgmma, BLOCK_M: 32, BLOCK_N: 64, BLOCK_K: 512, stages: 4, warps: 4, rep_m: 1, rep_n: 1, rep_k: 1, split: 1, resident: 1, arrange: false, warps_n: 4, staged: false, decode_k: 128, expand: false}
  us: 48.332
  default_us: 51.605
  kernels: 3
- gpu: h100
  problem: {op: gemm, a: bf16, quantize_a: fp8-group, b: fp8-block, out: bf16, prepare: yes, m: 64, n: 5120, k: 25600}
  tile: {kernel: wgmma, BLOCK_M: 64, BLOCK_N: 64, BLOCK_K: 256, stages: 6, warps: 4, rep_m: 1, rep_n: 1, rep_k: 1, split: 1, resident: 1, arrange: false, warps_n: 4, staged: false, decode_k: 128, expand: false}
  us: 50.381
  default_us: 56.338
  kernels: 3
- gpu: h100
  problem: {op: gemm, a: bf16, quantize_a: fp8-group, b: fp8-block, out: bf16, prepare: yes, epilogue: swiglu, m: 16, n: 51200, k: 5120}
  tile: {kernel: wgmma, BLOCK_M: 16, BLOCK_N: 64, BLOCK_K: 512, stages: 2, warps: 4, rep_m: 1, rep_n: 1, rep_k: 1, split: 2, resident: 2, arrange: false, warps_n: 4, staged: false, decode_k: 128, expand: false}
  us: 88.517
  default_us: 91.309
  kernels: 3
- gpu: h100
  problem: {op: gemm, a: bf16, quantize_a: fp8-group, b: fp8-block, out: bf16, prepare: yes, epilogue: swiglu, m: 32, n: 51200, k: 5120}
  tile: {kernel: wgmma, BLOCK_M: 32, BLOCK_N: 64, BLOCK_K: 256, stages: 4, warps: 4, rep_m: 1, rep_n: 1, rep_k: 1, split: 2, resident: 2, arrange: false, warps_n: 4, staged: false, decode_k: 128, expand: false}
  us: 89.738
  default_us: 92.051
  kernels: 3
- gpu: h100
  problem: {op: gemm, a: bf16, b: int4, out: bf16, group_size: 128, b_scale_type: bf16, prepare: yes, m: 1, n: 4096, k: 4096}
  tile: {kernel: direct, BLOCK_M: 1, BLOCK_N: 16, BLOCK_K: 4096, stages: 2, warps: 8, rep_m: 1, rep_n: 1, rep_k: 8, split: 1, resident: 2, warps_n: 1}
  us: 5.380
  default_us: 5.553
  kernels: 3
- gpu: h100
  problem: {op: gemm, a: bf16, b: int4, out: bf16, group_size: 128, b_scale_type: bf16, prepare: yes, m: 1, n: 6144, k: 4096}
  tile: {kernel: direct, BLOCK_M: 1, BLOCK_N: 16, BLOCK_K: 4096, stages: 2, warps: 4, rep_m: 1, rep_n: 1, rep_k: 8, split: 2, resident: 6, warps_n: 1}
  us: 6.419
  default_us: 7.388
  kernels: 3
- gpu: h100
  problem: {op: gemm, a: bf16, b: int4, out: bf16, group_size: 128, b_scale_type: bf16, prepare: yes, m: 16, n: 4096, k: 4096}
  tile: {kernel: wgmma, BLOCK_M: 16, BLOCK_N: 64, BLOCK_K: 256, stages: 6, warps: 4, rep_m: 1, rep_n: 1, rep_k: 1, split: 2, resident: 2, arrange: false, warps_n: 4, staged: false, decode_k: 64, expand: false}
  us: 5.855
  default_us: 6.366
  kernels: 3
- gpu: h100
  problem: {op: gemm, a: bf16, b: int4, out: bf16, group_size: 128, b_scale_type: bf16, prepare: yes, m: 16, n: 6144, k: 4096}
  tile: {kernel: wgmma, BLOCK_M: 16, BLOCK_N: 64, BLOCK_K: 256, stages: 6, warps: 4, rep_m: 1, rep_n: 1, rep_k: 1, split: 2, resident: 2, arrange: false, warps_n: 4, staged: false, decode_k: 64, expand: false}
  us: 7.502
  default_us: 8.091
  kernels: 3
- gpu: h100
  problem: {op: gemm, a: bf16, b: int4, out: bf16, group_size: 128, b_scale_type: bf16, prepare: yes, m: 32, n: 4096, k: 4096}
  tile: {kernel: wgmma, BLOCK_M: 32, BLOCK_N: 64, BLOCK_K: 256, stages: 9, warps: 4, rep_m: 1, rep_n: 1, rep_k: 1, split: 2, resident: 1, arrange: false, warps_n: 4, staged: false, decode_k: 64, expand: false}
  us: 6.547
  default_us: 6.715
  kernels: 3
- gpu: h100
  problem: {op: gemm, a: bf16, b: int4, out: bf16, group_size: 128, b_scale_type: bf16, prepare: yes, m: 32, n: 6144, k: 4096}
  tile: {kernel: wgmma, BLOCK_M: 32, BLOCK_N: 128, BLOCK_K: 256, stages: 6, warps: 8, rep_m: 1, rep_n: 1, rep_k: 1, split: 2, resident: 1, arrange: false, warps_n: 8, staged: false, decode_k: 64, expand: false}
  us: 8.431
  default_us: 8.887
  kernels: 3
- gpu: h100
  problem: {op: gemm, a: bf16, b: int4, out: bf16, group_size: 128, b_scale_type: bf16, prepare: yes, epilogue: swiglu, m: 1, n: 28672, k: 4096}
  tile: {kernel: wgmma, BLOCK_M: 8, BLOCK_N: 64, BLOCK_K: 512, stages: 4, warps: 4, rep_m: 1, rep_n: 1, rep_k: 1, split: 1, resident: 2, arrange: false, warps_n: 4, staged: false, decode_k: 64, expand: false}
  us: 21.496
  default_us: 22.269
  kernels: 3
- gpu: h100
  problem: {op: gemm, a: bf16, b: int4, out: bf16, group_size: 128, b_scale_type: bf16, prepare: yes, epilogue: swiglu, m: 16, n: 28672, k: 4096}
  tile: {kernel: wgmma, BLOCK_M: 16, BLOCK_N: 128, BLOCK_K: 256, stages: 4, warps: 8, rep_m: 1, rep_n: 1, rep_k: 1, split: 1, resident: 2, arrange: false, warps_n: 8, staged: false, decode_k: 32, expand: false}
  us: 22.476
  default_us: 23.376
  kernels: 3
- gpu: h100
  problem: {op: gemm, a: bf16, b: mxfp4, out: bf16, prepare: yes, epilogue: swiglu-oss, groups: 32, m: 4, n: 5760, k: 2880}
  tile: {kernel: direct, BLOCK_M: 1, BLOCK_N: 16, BLOCK_K: 4096, stages: 2, warps: 4, rep_m: 1, rep_n: 1, rep_k: 32, split: 1, resident: 6, warps_n: 1}
  us: 16.683
  default_us: 21.267
  kernels: 2
- gpu: h100
  problem: {op: gemm, a: bf16, b: mxfp4, out: bf16, prepare: yes, epilogue: swiglu-oss, groups: 32, m: 64, n: 5760, k: 2880}
  tile: {kernel: wgmma, BLOCK_M: 8, BLOCK_N: 64, BLOCK_K: 512, stages: 4, warps: 4, rep_m: 1, rep_n: 1, rep_k: 4, split: 1, resident: 2, arrange: false, warps_n: 4, staged: false, decode_k: 64, expand: false}
  us: 93.474
  default_us: 95.768
  kernels: 2
- gpu: h100
  problem: {op: gemm, a: bf16, b: mxfp4, out: bf16, prepare: yes, epilogue: swiglu-oss, groups: 32, m: 128, n: 5760, k: 2880}
  tile: {kernel: wgmma, BLOCK_M: 8, BLOCK_N: 64, BLOCK_K: 512, stages: 4, warps: 4, rep_m: 1, rep_n: 1, rep_k: 4, split: 1, resident: 2, arrange: false, warps_n: 4, staged: false, decode_k: 64, expand: false}
  us: 104.723
  default_us: 112.898
  kernels: 3
- gpu: h100
  problem: {op: gemm, a: bf16, b: nvfp4, out: bf16, prepare: yes, epilogue: swiglu, groups: 128, m: 32, n: 1536, k: 2048}
  tile: {kernel: wgmma, BLOCK_M: 8, BLOCK_N: 64, BLOCK_K: 512, stages: 4, warps: 4, rep_m: 1, rep_n: 1, rep_k: 8, split: 1, resident: 2, arrange: false, warps_n: 4, staged: false, decode_k: 64, expand: false}
  us: 22.673
  default_us: 24.801
  kernels: 3
- gpu: h100
  problem: {op: gemm, a: bf16, b: nvfp4, out: bf16, prepare: yes, epilogue: swiglu, groups: 128, m: 256, n: 1536, k: 2048}
  tile: {kernel: wgmma, BLOCK_M: 8, BLOCK_N: 64, BLOCK_K: 512, stages: 2, warps: 4, rep_m: 1, rep_n: 1, rep_k: 8, split: 1, resident: 3, arrange: false, warps_n: 4, staged: false, decode_k: 64, expand: false}
  us: 73.490
  default_us: 79.410
  kernels: 3
- gpu: h100
  problem: {op: gemm, a: bf16, b: nvfp4, out: bf16, prepare: yes, epilogue: swiglu, groups: 128, m: 2048, n: 1536, k: 2048}
  tile: {kernel: wgmma, BLOCK_M: 32, BLOCK_N: 64, BLOCK_K: 256, stages: 4, warps: 4, rep_m: 1, rep_n: 1, rep_k: 4, split: 1, resident: 2, arrange: false, warps_n: 4, staged: false, decode_k: 64, expand: false, shrink: true}
  us: 92.722
  default_us: 98.926
  kernels: 3
