// The twin of templates/ptx/wgmma.cuh.
#pragma once

inline void wgmma_fence() {}
inline void wgmma_commit() { emulator::commit_wgmmas(); }

template <int PENDING>
void wgmma_wait() {
    emulator::wait_for_wgmmas(PENDING);
}

using WgmmaAddress = u32;

inline WgmmaAddress wgmma_address(const void *rows) { return __shfl_sync(~0u, shared_address(rows) / 16, 0); }

template <bool ADD, int COUNT>
void wgmma(float (&sums)[COUNT], const u32 (&weights)[4], WgmmaAddress tokens) {
#define ISSUE(TOKENS, INSTRUCTION, ...)                                                                                \
    if constexpr (TOKENS == 2 * COUNT) emulator::start_wgmma(INSTRUCTION, sums, COUNT, weights, tokens, ADD);
    EACH_WGMMA(ISSUE, sums)
#undef ISSUE
}

inline void wgmma_eight_e4m3(float (&sums)[4], const u32 (&weights)[4], WgmmaAddress tokens) {
    emulator::start_wgmma("wgmma.mma_async.sync.aligned.m64n8k32.f32.e4m3.e4m3", sums, 4, weights, tokens, false);
}
