# The general kernel.
{kernel: mma, BLOCK_M: [16, 32, 64, 128], BLOCK_N: [64, 128], BLOCK_K: [64, 128, 256], stages: [2, 3, 4], warps: [4, 8],
 split: [1, 2, 4]}
