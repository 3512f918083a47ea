// The state of the emulated GPU while it runs a kernel. It runs one launch at a time, and of that one cluster at a
// time.
#pragma once

#include "fiber.hpp"
#include "host.hpp"
#include "module.hpp"

#include <functional>
#include <map>
#include <vector>

namespace emulator {

enum { LANES = 32 };

struct Parameter {
    alignas(128) u8 bytes[4096];
};

struct Launch {
    const Module *module;
    u32 blocks, threads, cluster_size, dynamic_shared_bytes;
    bool may_start_early; // programmatic dependent launch
    std::vector<Parameter> parameters;
};

// Work that a thread has started and not yet waited for, in the groups that it has committed.
template <class Work>
class InFlight {
  public:
    struct Entry {
        Work work;
        int commits_before;
    };
    std::vector<Entry> entries;

    void start(const Work &work) { entries.push_back({work, commits}); }
    void commit() { ++commits; }

    // How many entries a wait ends if it leaves the latest `groups`.
    size_t due(int groups) const {
        size_t count = 0;
        while (count < entries.size() && entries[count].commits_before < commits - groups) ++count;
        return count;
    }

    void remove_first(size_t count) { entries.erase(entries.begin(), entries.begin() + count); }

  private:
    int commits = 0;
};

// A cp.async.
struct Copy {
    void *to;
    const void *from;
    int bytes, bytes_read; // the rest become zeros
};

// One thread's part of a wgmma.
struct Wgmma {
    const char *instruction;
    float *sums;
    u32 a[4];
    const u32 *a_registers; // null once they have gone out of scope
    u32 b_address;
    bool add;
    u64 b_digest; // of its shared memory when it was issued. Only lane 0 has one
};

// The true values of sums that wgmmas are working on.
struct HiddenSums {
    float *registers;
    int count, wgmmas;
    float values[128];
};

struct Warp;
struct Block;

struct Thread {
    Fiber fiber;
    u32 index = 0;
    Warp *warp = nullptr;
    Block *block = nullptr;
    const char *waits_for = nullptr;

    // Of the instruction at which it waits for other lanes.
    u32 meeting_mask = 0;
    void *operands = nullptr;

    InFlight<Copy> copies;
    InFlight<std::function<void()>> stores;
    InFlight<Wgmma> wgmmas;
    std::vector<HiddenSums> hidden_sums;

    explicit Thread(void (*body)()) : fiber(body) {}
    u32 lane_bit() const { return 1u << index % LANES; }
};

// Each mask has a bit for a lane.
struct Warp {
    Thread *lanes[LANES] = {};
    u32 alive = 0, runnable = 0, meeting = 0;
    u64 wgmma_digest = 0; // of all that it has issued
};

using Sleepers = std::vector<Thread *>;

// A load by TMA, or the cp.asyncs of a thread. `land` writes its bytes.
struct Delivery {
    int bytes;
    std::function<void()> land;
};

struct MemoryBarrier {
    int arrivals, missing_arrivals, missing_bytes = 0, parity = 0;
    std::vector<Delivery> deliveries = {};
    Sleepers sleepers = {};
};

struct Block {
    u32 index = 0, alive = 0;
    std::vector<Warp> warps;
    u8 *dynamic_shared = nullptr;
    std::vector<u8> static_shared; // while another block runs; the running block's is in the module
    Sleepers at_barrier[16];
    std::map<const void *, MemoryBarrier> memory_barriers;
};

struct Cluster {
    std::vector<Block> blocks;
    u32 alive = 0;
    Sleepers at_barrier;
    bool has_waited_for_earlier_kernels = false;
};

extern const Launch *launch;
extern Cluster cluster;
extern Thread *self; // the one that runs

// ---- grid.cpp ----

// Runs a kernel to its end. Returns what went wrong, or nothing. After a fault the machine can run no more.
std::string run(const Launch &requested);

// Ends the launch, with a message that adds the kernel, the thread and its place in the source.
[[noreturn]] void fail(const std::string &fault);

// Lets other threads run until one of them wakes this one.
void sleep(const char *waits_for);
void wake(Sleepers &sleepers);

// Draws from the sequence that $TILEJIT_TEST_SEED picks.
bool one_in(u32 count);

// ---- warp.cpp ----

// Waits until all living lanes of `mask` are at `instruction`. Returns those lanes to the last of them to come, which
// must then do the work of all and call end_meeting(). Returns 0 to the others, after that.
u32 meet(const char *instruction, u32 mask, void *operands);
void end_meeting(u32 lanes);

// For an instruction that needs all 32 lanes. `work` gets each one's operands.
template <class Operands, class Work>
void as_whole_warp(const char *instruction, Operands &own, Work work) {
    const u32 lanes = meet(instruction, ~0u, &own);
    if (!lanes) return;
    if (lanes != ~0u) fail(text("%s needs a whole warp, and only lanes %#x are left", instruction, lanes));
    Operands *all[LANES];
    for (int lane = 0; lane < LANES; ++lane) all[lane] = static_cast<Operands *>(self->warp->lanes[lane]->operands);
    work(all);
    end_meeting(lanes);
}

// ---- memory.cpp ----

enum : u8 { GARBAGE = 0xFF }; // NaN in every float type

// Null without memory.
void *allocate(size_t bytes);
bool deallocate(void *address);
bool is_allocated(const void *address, size_t bytes);

// From then on, kernels may touch only the declared arrays of that allocation. `name` is borrowed.
void declare_array(const char *name, const void *first, size_t bytes);

// Each fails the launch unless the running block may make the access.
void check_global_read(const void *address, size_t bytes, size_t alignment);
void check_global_write(const void *address, size_t bytes, size_t alignment);
void check_shared(const void *address, size_t bytes, size_t alignment);

// ---- overlap.cpp ----

void begin_overlap();
void end_overlap(); // anything in the stream but a launch
void note_global_read(const void *address, size_t bytes);
void note_global_write(const void *address, size_t bytes);

// ---- barriers.cpp ----

void deliver_through(void *address, Delivery delivery);

// ---- numbers.cpp ----

// By their bits. Not for F32.
const float *values_of(Number type);

// ---- tma.cpp ----

// Where a swizzle over rows of `width` bytes puts an address in shared memory: it permutes pieces of 16 bytes.
inline u32 swizzle(u32 address, u32 width) { return address ^ (address / 128 * 16 & (width - 1)); }

} // namespace emulator
