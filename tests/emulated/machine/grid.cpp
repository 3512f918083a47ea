// Runs the threads of a launch, and decides whose turn it is.
//
// Warps have a drawn order of priority, and the first that can run does: so some run far ahead, as far as barriers let
// them, while others starve. In a warp's turn each of its lanes runs until it must wait, one after another.
#include "machine.hpp"

#include <algorithm>
#include <cstring>
#include <numeric>
#include <random>

namespace emulator {

const Launch *launch;
Cluster cluster;
Thread *self;

namespace {

enum { TURNS_TO_A_NEW_ORDER = 500, MOST_WARPS_REPORTED = 4 };

Fiber host;
std::string fault_message;
bool deadlocked;
std::minstd_rand random_numbers(setting_or("TILEJIT_TEST_SEED", 1));
std::vector<void *> parameters;

std::vector<Warp *> by_priority;
Block *running_block;
Warp *running_warp;
u32 lanes_left_in_turn;
bool lanes_descend;

std::string name_of(const Thread &thread) { return text("block %u, thread %u", thread.block->index, thread.index); }

// ---- Turns ----

void change_block(Block &next) {
    u8 *const variables = launch->module->kernel->static_shared;
    if (running_block) std::copy_n(variables, running_block->static_shared.size(), running_block->static_shared.data());
    std::copy_n(next.static_shared.data(), next.static_shared.size(), variables);
    running_block = &next;
}

void draw_order() {
    std::shuffle(by_priority.begin(), by_priority.end(), random_numbers);
    lanes_descend = one_in(2);
}

bool begin_turn() {
    if (one_in(TURNS_TO_A_NEW_ORDER)) draw_order();
    const auto found = std::find_if(by_priority.begin(), by_priority.end(), [](Warp *warp) { return warp->runnable; });
    if (found == by_priority.end()) return false;
    running_warp = *found;
    lanes_left_in_turn = running_warp->runnable;
    if (running_warp->lanes[0]->block != running_block) change_block(*running_warp->lanes[0]->block);
    return true;
}

// Sets `self`. Goes back to the host when no thread can run.
Fiber &choose_next() {
    if (!lanes_left_in_turn && !begin_turn()) return host;
    const int lane = lanes_descend ? LANES - 1 - __builtin_clz(lanes_left_in_turn) : __builtin_ctz(lanes_left_in_turn);
    lanes_left_in_turn &= ~(1u << lane);
    running_warp->runnable &= ~(1u << lane);
    self = running_warp->lanes[lane];
    return self->fiber;
}

void pass_on() {
    Fiber &own = self->fiber;
    own.switch_to(choose_next());
}

// ---- A thread's life ----

void open_if_full(Sleepers &barrier, u32 count) {
    if (barrier.size() >= count) wake(barrier);
}

void wait_at(Sleepers &barrier, u32 count, const char *name) {
    barrier.push_back(self);
    open_if_full(barrier, count);
    sleep(name);
}

void check_end_of_block(const Block &block) {
    for (const auto &[address, barrier] : block.memory_barriers)
        if (!barrier.deliveries.empty()) fail("the block ends while TMA may still write to its shared memory");
    for (size_t warp = 0; warp < block.warps.size(); ++warp)
        if (block.warps[warp].wgmma_digest != block.warps[warp / 4 * 4].wgmma_digest)
            fail(text("the warps of warpgroup %zu did not issue the same wgmmas", warp / 4));
}

// A thread that has ended counts as arrived wherever all of a warp, block or cluster is awaited.
void end_thread() {
    if (!self->stores.entries.empty()) fail("the thread ends while TMA may still read shared memory for its stores");
    if (!self->wgmmas.entries.empty()) fail("the thread ends without waiting for a wgmma");
    self->copies.entries.clear();
    Warp &warp = *self->warp;
    warp.alive &= ~self->lane_bit();
    warp.runnable |= warp.meeting;
    open_if_full(self->block->at_barrier[0], --self->block->alive);
    open_if_full(cluster.at_barrier, --cluster.alive);
    if (self->block->alive == 0) check_end_of_block(*self->block);
}

// A fiber serves one thread of every cluster.
void run_threads() {
    for (;;) {
        launch->module->kernel->run(parameters.data());
        end_thread();
        pass_on();
    }
}

// ---- Clusters ----

// Threads and their stacks are kept from one launch to the next.
Thread &thread_number(size_t number) {
    static auto &threads = *new std::vector<Thread *>;
    while (threads.size() <= number) threads.push_back(new Thread(run_threads));
    return *threads[number];
}

u8 *shared_memory_of_rank(u32 rank) {
    enum { MOST_RANKS = 8, BYTES = 256 << 10 };
    alignas(1024) static u8 memory[MOST_RANKS][BYTES];
    return memory[rank];
}

void start_block(Block &block, u32 index, u32 rank) {
    // Two kinds of garbage, so that a result that depends on it changes from run to run.
    const u8 garbage = one_in(2) ? GARBAGE : GARBAGE / 2;
    block.index = index;
    block.alive = launch->threads;
    block.dynamic_shared = shared_memory_of_rank(rank);
    memset(block.dynamic_shared, garbage, launch->dynamic_shared_bytes);
    block.static_shared.assign(launch->module->static_shared_bytes(), garbage);
    block.warps.resize((launch->threads + LANES - 1) / LANES);
    for (u32 i = 0; i < launch->threads; ++i) {
        Thread &thread = thread_number(rank * launch->threads + i);
        Warp &warp = block.warps[i / LANES];
        thread.index = i;
        thread.warp = &warp;
        thread.block = &block;
        warp.lanes[i % LANES] = &thread;
        warp.runnable = warp.alive |= thread.lane_bit();
    }
    for (Warp &warp : block.warps) by_priority.push_back(&warp);
}

// Only a thread itself can say where it is, so one lane of each warp wakes to do that. Neighbours in the same plight
// are left out.
void report_deadlock() {
    deadlocked = true;
    fault_message = text("%s: deadlock", launch->module->kernel->name);
    const char *last_reported = nullptr;
    int reported = 0;
    for (Block &block : cluster.blocks)
        for (Warp &warp : block.warps) {
            if (!warp.alive) continue;
            self = warp.lanes[__builtin_ctz(warp.alive)];
            if (self->waits_for == last_reported && self->index % (4 * LANES) >= LANES) continue;
            if (reported++ == MOST_WARPS_REPORTED) return;
            last_reported = self->waits_for;
            host.switch_to(self->fiber);
        }
}

void run_cluster(u32 index) {
    cluster = {};
    cluster.blocks.resize(launch->cluster_size);
    cluster.alive = launch->cluster_size * launch->threads;
    by_priority.clear();
    running_block = nullptr;
    for (u32 rank = 0; rank < launch->cluster_size; ++rank)
        start_block(cluster.blocks[rank], index * launch->cluster_size + rank, rank);
    draw_order();
    host.switch_to(choose_next());
    if (fault_message.empty() && cluster.alive) report_deadlock();
}

} // namespace

std::string run(const Launch &requested) {
    launch = &requested;
    parameters.clear();
    for (const Parameter &parameter : requested.parameters) parameters.push_back(const_cast<Parameter *>(&parameter));
    begin_overlap();
    std::vector<u32> clusters(launch->blocks / launch->cluster_size);
    std::iota(clusters.begin(), clusters.end(), 0);
    std::shuffle(clusters.begin(), clusters.end(), random_numbers);
    for (const u32 index : clusters)
        if (fault_message.empty()) run_cluster(index);
    return fault_message;
}

void fail(const std::string &fault) {
    fault_message = text("%s, %s: %s, at %s", launch->module->kernel->name, name_of(*self).c_str(), fault.c_str(),
                         launch->module->source_lines().c_str());
    self->fiber.switch_to(host);
    abort();
}

void sleep(const char *waits_for) {
    self->waits_for = waits_for;
    pass_on();
    if (!deadlocked) return;
    fault_message +=
        text("\n  %s waits for %s at %s", name_of(*self).c_str(), waits_for, launch->module->source_lines().c_str());
    self->fiber.switch_to(host);
}

void wake(Sleepers &sleepers) {
    for (Thread *thread : sleepers) thread->warp->runnable |= thread->lane_bit();
    sleepers.clear();
}

bool one_in(u32 count) { return random_numbers() % count == 0; }

u32 thread_index() { return self->index; }
Place place() { return {launch->threads, self->block->index, launch->blocks, launch->cluster_size}; }

void sync_block() { wait_at(self->block->at_barrier[0], self->block->alive, "__syncthreads"); }
void sync_cluster() { wait_at(cluster.at_barrier, cluster.alive, "its cluster"); }

void sync_some_threads(int barrier, int count) {
    if (barrier < 1 || barrier > 15 || count % LANES) fail(text("bar.sync %d for %d threads", barrier, count));
    wait_at(self->block->at_barrier[barrier], count, "bar.sync");
}

} // namespace emulator
