# The kinds of problem that collect_timings draws from, in turn. M is drawn from its range, and N, K and groups from a
# sixteenth of the size to all of it. Each set of formats and options needs 50 to 90 kernels of its own over all M, so
# the rarer ones cover only some.
problems:
  # Prepared weights, as models run them.
  - &dense {a: bf16, b: [nvfp4, mxfp4], prepare: yes, m: [1..16, 17..255, 256..8192], n: 32768, k: 16384}
  - {<<: *dense, a: fp8-row, b: [fp8-row, mxfp4]}
  - {<<: *dense, quantize_a: nvfp4, b: nvfp4}
  - {<<: *dense, quantize_a: mxfp4, b: mxfp4}
  - {<<: *dense, quantize_a: fp8-row, b: fp8-row, m: [1..16, 17..4096]}
  - {<<: *dense, quantize_a: [fp8-row, fp8-group], b: mxfp4, m: [1..16, 17..4096]}
  - {<<: *dense, a: f16, m: 1..8}
  - {<<: *dense, b: nvfp4, n: 4096}
  - {<<: *dense, a: fp8-row, b: fp8-row, n: 4096, m: 1..4096}
  - {<<: *dense, b: nvfp4, epilogue: swiglu, m: 512..4096}

  # Weights as stored.
  - {<<: *dense, prepare: no, b: nvfp4, m: [1..32, 256..8192]}
  - {<<: *dense, prepare: no, a: nvfp4, b: nvfp4, m: 1}
  - {<<: *dense, prepare: no, a: mxfp4, b: mxfp4, m: [1, 512..4096]}

  # The products of expert layers.
  - &experts {a: bf16, b: nvfp4, prepare: yes, groups: 128, m: [4..256, 257..16384], n: 8192, k: 8192}
  - {<<: *experts, b: mxfp4, epilogue: swiglu-oss, m: [4..256, 4096..16384]}
  - {<<: *experts, quantize_a: fp8-row, b: fp8-row, m: 4..256}

  # With precision=fast.
  - &fast {<<: *dense, precision: fast, b: nvfp4, m: [17..255, 256..8192]}
  - {<<: *fast, a: fp8-row, b: [fp8-row, mxfp4]}
  - {<<: *fast, prepare: no, m: 256..8192}
  - {<<: *experts, precision: fast, m: 2048..32768}

  # Block-scaled FP8, MXFP8 and INT4.
  - {<<: *dense, a: fp8-group, b: [fp8-block, mxfp4]}
  - {<<: *dense, b: [fp8-block, mxfp8, int4]}
  - {<<: *dense, a: f16, b: int4, zeros: yes, m: [1..16, 17..255]}
  - {<<: *dense, b: int4, group_size: 32, zeros: yes, m: [1..16, 17..255]}
  - {<<: *dense, quantize_a: fp8-tensor, b: fp8-tensor, m: 1..4096}
  - {<<: *dense, quantize_a: fp8-group, b: fp8-group, m: 1..4096}
  - {<<: *dense, quantize_a: mxfp8, b: mxfp8, m: 1..4096}
  - {<<: *fast, b: int4, m: 256..8192}
  - {<<: *fast, b: mxfp8}
  - {<<: *experts, a: fp8-group, b: fp8-block, m: [4..1024, 1025..32768]}

  # With batch_invariant.
  - &invariant {<<: *dense, batch_invariant: yes, b: nvfp4, n: 16384, m: [17..255, 256..8192]}
  - {<<: *invariant, a: fp8-row, b: mxfp4}

  - {op: quantize, a: bf16, to: [nvfp4, mxfp4, fp8-row, fp8-group], m: 1..16384, k: 32768}
  - {op: quantize, a: bf16, to: nvfp4, scales: 128x4, m: [1..128, 1..16384], k: 32768}
