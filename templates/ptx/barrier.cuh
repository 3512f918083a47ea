// Hopper's mbarrier: a barrier in shared memory that counts arrivals, and the bytes that TMA delivers. It goes through
// phases, each of which ends when all that it counts has come.
#pragma once

#include "ptx/types.cuh"

struct Barrier {
    u64 state;

    INLINE void init(int arrivals) {
        asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(shared_address(this)), "r"(arrivals));
    }

    INLINE void arrive() {
        asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(shared_address(this)) : "memory");
    }

    // Arrives, and holds the phase open until TMA has delivered `bytes` more.
    INLINE void expect(int bytes) {
        asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(this)), "r"(bytes)
                     : "memory");
    }

    // Arrives once the copies that this thread has started with start_copy() have ended.
    INLINE void arrive_after_copies() {
        asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(shared_address(this)) : "memory");
    }

    INLINE bool has_ended(int parity) {
        u32 ended;
        asm volatile("{ .reg .pred p; mbarrier.test_wait.parity.shared::cta.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
                     : "=r"(ended)
                     : "r"(shared_address(this)), "r"(parity)
                     : "memory");
        return __all_sync(~0u, ended);
    }

    // Until the phase of this parity has ended. On a new barrier, parity 1 returns at once.
    INLINE void wait(int parity) {
        asm volatile(
            "{ .reg .pred p; again: mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1; @!p bra again; }" ::"r"(
                shared_address(this)),
            "r"(parity)
            : "memory");
    }
};

INLINE void publish_barriers() { asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory"); }
