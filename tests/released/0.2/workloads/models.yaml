# The layers of common checkpoints on one GPU, for which configs/tuning has records.
problems:
  # Llama-3.1-8B: qkv and o, gate_up, and down.
  - &llama {a: bf16, b: nvfp4, prepare: yes, m: [1, 8, 16, 32, 64], n: [6144, 4096], k: 4096}
  - {<<: *llama, epilogue: swiglu, n: 28672}
  - {<<: *llama, n: 4096, k: 14336}
  - &int4 {<<: *llama, b: int4, group_size: 128, m: [1, 16, 32]}
  - {<<: *int4, epilogue: swiglu, n: 28672}
  - {<<: *int4, n: 4096, k: 14336}

  # Llama-3.3-70B.
  - &large {<<: *llama, m: [1, 16, 32, 64], n: [10240, 8192], k: 8192}
  - {<<: *large, epilogue: swiglu, n: 57344}
  - {<<: *large, n: 8192, k: 28672}

  # Qwen3-32B in block-scaled FP8.
  - &blocks {<<: *large, quantize_a: fp8-group, b: fp8-block, n: 10240, k: 5120}
  - {<<: *blocks, epilogue: swiglu, n: 51200}
  - {<<: *blocks, n: 5120, k: [8192, 25600]}

  # Qwen3-30B-A3B: qkv, o and the experts.
  - {<<: *large, n: 5120, k: 2048}
  - {<<: *large, n: 2048, k: 4096}
  - &experts {op: moe, a: bf16, b: nvfp4, prepare: yes, groups: 128, top_k: 8, epilogue: swiglu,
              m: [4, 32, 256, 2048], n: 1536, k: 2048}

  # The experts of gpt-oss-20b.
  - {<<: *experts, b: mxfp4, groups: 32, top_k: 4, epilogue: swiglu-oss, m: [1, 4, 16, 32, 256], n: 5760, k: 2880}
