base: &base {a: bf16, b: mxfp4, k: "4096"}
problems:
- {<<: *base, m: [1, 2..5], n: 0x40, groups: 4}
