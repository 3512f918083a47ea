// The twin of templates/ptx/barrier.cuh.
#pragma once

struct Barrier {
    u64 state;

    void init(int arrivals) { emulator::init_barrier(this, arrivals); }
    void arrive() { emulator::arrive_at_barrier(this, 0); }
    void expect(int bytes) { emulator::arrive_at_barrier(this, bytes); }
    void arrive_after_copies() { emulator::arrive_after_copies(this); }
    bool has_ended(int parity) { return __all_sync(~0u, emulator::test_barrier(this, parity)); }
    void wait(int parity) { emulator::wait_for_barrier(this, parity); }
};

inline void publish_barriers() {}
