# Block and tensor FP8, MXFP8 and INT4, and precision=fast.
problems:
  - {a: fp8-group, b: fp8-block, m: [16, 256, 4096], n: 8192, k: 8192}
  - {a: fp8-group, b: mxfp4, m: [16, 256, 4096], n: 8192, k: 8192}
  - {a: fp8-tensor, b: fp8-tensor, m: [16, 256, 4096], n: 8192, k: 8192}
  - {a: bf16, b: [fp8-block, mxfp8], m: [16, 256, 4096], n: 8192, k: 8192}
  - {a: bf16, b: int4, group_size: 128, m: [16, 256, 4096], n: 8192, k: 8192}
  - {a: bf16, b: int4, group_size: 32, zeros: yes, m: 16, n: 8192, k: 8192}
  - {a: bf16, b: [nvfp4, int4], precision: fast, m: [256, 4096], n: 8192, k: 8192}
