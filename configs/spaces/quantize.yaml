# Quantizers and dequantizers. A tile that gives a thread too little or too much is illegal, and so is never tried.
tiles:
  # Block scales: a narrow BLOCK_K lets a warp fill more of each sector of swizzled scales.
  - kernel: quantize
    BLOCK_M: [2, 4, 8, 16, 32, 64, 128]
    BLOCK_K: [64, 128, 256, 512, 1024]
    warps: [2, 4, 8]
  # A scale to a row: BLOCK_K is left out, and so covers the row.
  - kernel: quantize
    BLOCK_M: [1, 2, 4, 8, 16]
    warps: [1, 2, 4, 8, 16, 32]
