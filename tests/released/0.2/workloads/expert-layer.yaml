# One whole expert layer of gpt-oss-20b: 4 of 32 experts to a token. m counts tokens; n and k are gate_up's.
problems:
  - {op: moe, a: bf16, b: mxfp4, groups: 32, top_k: 4, epilogue: swiglu-oss, m: [1, 16, 256, 4096], n: 5760, k: 2880}
