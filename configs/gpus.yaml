# All that choosing and generating a kernel may know of a GPU. A device takes the profile of its architecture that its
# name mentions, else the one nearest in SMs; an architecture alone stands for its first profile.
#
# Shared memory is in KiB. The two rates feed the cost model: what a plain read and a dense 16-bit product with fp32
# sums achieve. Only Hopper's come from timings; the others are rough estimates.
gpus:
  - {name: a100, arch: sm_80, sms: 108, shared_per_block: 163, shared_per_sm: 164, threads_per_sm: 2048,
     clock_ghz: 1.41, memory_gb_per_s: 1800, tensor_tflops: 260}
  - {name: a10, arch: sm_86, sms: 72, shared_per_block: 99, shared_per_sm: 100, threads_per_sm: 1536,
     clock_ghz: 1.695, memory_gb_per_s: 520, tensor_tflops: 90}
  - {name: rtx3090, arch: sm_86, sms: 82, shared_per_block: 99, shared_per_sm: 100, threads_per_sm: 1536,
     clock_ghz: 1.695, memory_gb_per_s: 850, tensor_tflops: 70}
  - {name: l40s, arch: sm_89, sms: 142, shared_per_block: 99, shared_per_sm: 100, threads_per_sm: 1536,
     clock_ghz: 2.52, memory_gb_per_s: 750, tensor_tflops: 250}
  - {name: rtx4090, arch: sm_89, sms: 128, shared_per_block: 99, shared_per_sm: 100, threads_per_sm: 1536,
     clock_ghz: 2.52, memory_gb_per_s: 930, tensor_tflops: 165}
  - {name: h100, arch: sm_90a, sms: 132, shared_per_block: 227, shared_per_sm: 228, threads_per_sm: 2048,
     clock_ghz: 1.755, memory_gb_per_s: 3200, tensor_tflops: 790}
  - {name: h200, arch: sm_90a, sms: 132, shared_per_block: 227, shared_per_sm: 228, threads_per_sm: 2048,
     clock_ghz: 1.755, memory_gb_per_s: 4700, tensor_tflops: 790}
  - {name: b200, arch: sm_100, sms: 148, shared_per_block: 227, shared_per_sm: 228, threads_per_sm: 2048,
     clock_ghz: 1.965, memory_gb_per_s: 7000, tensor_tflops: 1500}
  - {name: b300, arch: sm_103, sms: 148, shared_per_block: 227, shared_per_sm: 228, threads_per_sm: 2048,
     clock_ghz: 1.965, memory_gb_per_s: 7000, tensor_tflops: 1500}
  - {name: rtx5090, arch: sm_120, sms: 170, shared_per_block: 99, shared_per_sm: 100, threads_per_sm: 1536,
     clock_ghz: 2.41, memory_gb_per_s: 1650, tensor_tflops: 210}
  - {name: gb10, arch: sm_121, sms: 48, shared_per_block: 99, shared_per_sm: 100, threads_per_sm: 1536,
     clock_ghz: 2.4, memory_gb_per_s: 240, tensor_tflops: 90}
