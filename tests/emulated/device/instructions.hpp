// All that a kernel can ask of the emulated machine. Every kernel is compiled with this, so it includes nothing.
#pragma once

#pragma GCC visibility push(default)
namespace emulator {

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long long;

// What a compiled kernel exports, as `emulated_kernel`.
struct Kernel {
    enum { MOST_PARAMETERS = 8 };
    const char *name;
    void (*run)(void *const *parameters);
    u32 parameter_bytes[MOST_PARAMETERS]; // 0 after the last
    u8 *static_shared, *static_shared_end;
};

// ---- fiber.cpp ----

// The running thread's stack, which stands for its registers.
enum : u64 { STACK_BYTES = 256 << 10 };
extern u64 running_stack;
inline bool is_register(const void *address) { return u64(address) - running_stack < STACK_BYTES; }

// ---- grid.cpp ----

struct Place {
    u32 threads, block, blocks, cluster_size;
};

[[gnu::const]] u32 thread_index();
Place place();
void sync_block();
void sync_some_threads(int barrier, int count);
void sync_cluster();

// ---- warp.cpp ----

enum class Reduction { ADD, MIN, MAX, SIGNED_MIN, SIGNED_MAX };

void sync_warp(u32 mask);
u64 shuffle(u32 mask, u64 value, int from_lane);
u32 ballot(u32 mask, bool vote);
u32 match(u32 mask, u64 value);
u32 reduce(u32 mask, u32 value, Reduction how);
void load_matrices(u32 *words, const void *row);
void store_matrices(void *row, const u32 *words);

// ---- memory.cpp ----

void check_read(const void *address, u64 bytes);
void check_write(const void *address, u64 bytes);
void report_misaligned(const void *address, u64 alignment);
void load_global(void *to, const void *from, int bytes);
void load_from_block(void *to, int rank, const void *place, int bytes);
[[gnu::const]] void *dynamic_shared();
u32 shared_address(const void *pointer);
void *shared_pointer(u32 address);

// ---- overlap.cpp ----

void wait_for_earlier_kernels();
void let_next_kernel_start();

// ---- copies.cpp ----

void start_copy(void *to, const void *from, int bytes, int bytes_read);
void arrive_after_copies(void *barrier);
void commit_copies();
void wait_for_copies(int pending);

// ---- barriers.cpp ----

void init_barrier(void *address, int arrivals);
void arrive_at_barrier(void *address, int bytes_to_expect);
bool test_barrier(void *address, int parity);
void wait_for_barrier(void *address, int parity);

// ---- tma.cpp ----

struct Corner {
    int column, row, matrix;
};

void load_box(void *to, const void *map, Corner corner, void *barrier);
void load_bytes(void *to, const void *from, int bytes, void *barrier);
void store_box(const void *map, Corner corner, const void *from);
void commit_stores();
void wait_for_stores(int pending);

// ---- numbers.cpp ----

enum class Number { F32, F16, BF16, E4M3 };

[[gnu::const]] u32 permute(u32 low, u32 high, u32 selector);
[[gnu::const]] int dot_bytes(u32 a, u32 b);
[[gnu::const]] float decode(Number type, u32 bits);
[[gnu::const]] u32 encode(Number type, double value);
[[gnu::const]] float multiply_toward(float a, float b, float direction);

// These take words that hold one F32, or two F16 or BF16.
[[gnu::const]] u32 multiply(Number type, u32 a, u32 b);
[[gnu::const]] u32 multiply_add(Number type, u32 a, u32 b, u32 c);
[[gnu::const]] u32 extreme(Number type, u32 a, u32 b, bool larger, bool of_magnitudes);

// ---- tensor_cores.cpp ----

void mma(Number type, float *sums, u32 a0, u32 a1, u32 a2, u32 a3, u32 b0, u32 b1);
void start_wgmma(const char *instruction, float *sums, int count, const u32 *a, u32 b_address, bool add);
void commit_wgmmas();
void wait_for_wgmmas(int pending);
void end_registers(const void *first, u64 bytes);

} // namespace emulator
#pragma GCC visibility pop
