# An FP4 vector. One of BLOCK_M and BLOCK_N is 1; other pairs are illegal, and so are never tried.
{kernel: gemv, BLOCK_M: [1, 2, 4, 8, 16, 32], BLOCK_N: [1, 2, 4, 8, 16, 32], BLOCK_K: [1024, 2048, 4096, 8192],
 warps: [2, 4, 8], stages: [1, 2]}
