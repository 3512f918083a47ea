// The twin of templates/ptx/wgmma.cuh.
#pragma once

inline void wgmma_fence() {}
inline void wgmma_commit() { emulator::commit_wgmmas(); }

template <int PENDING>
void wgmma_wait() {
    emulator::wait_for_wgmmas(PENDING);
}

inline u32 wgmma_address(const void *rows) { return __shfl_sync(~0u, shared_address(rows) / 16, 0); }

template <bool ADD>
void wgmma(float (&sums)[WGMMA_TOKENS / 2], const u32 (&weights)[4], u32 tokens) {
    emulator::start_wgmma(WGMMA_INSTRUCTION, sums, WGMMA_TOKENS / 2, weights, tokens, ADD);
}

inline void wgmma_eight_e4m3(float (&sums)[4], const u32 (&weights)[4], u32 tokens) {
    emulator::start_wgmma("wgmma.mma_async.sync.aligned.m64n8k32.f32.e4m3.e4m3", sums, 4, weights, tokens, false);
}
