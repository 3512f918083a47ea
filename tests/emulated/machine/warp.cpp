// Instructions that the lanes of a warp execute together.
#include "machine.hpp"

#include <algorithm>
#include <cstring>

namespace emulator {
namespace {

bool has(u32 lanes, int lane) { return lanes >> lane & 1; }

bool are_all_at(const char *instruction, u32 mask, u32 lanes) {
    const Warp &warp = *self->warp;
    if ((warp.meeting & lanes) != lanes) return false;
    for (int lane = 0; lane < LANES; ++lane)
        if (has(lanes, lane) && (warp.lanes[lane]->waits_for != instruction || warp.lanes[lane]->meeting_mask != mask))
            return false;
    return true;
}

// For an instruction in which each lane gives a value and gets one.
struct Exchange {
    u64 value;
    int argument;
    u64 result;
};

Exchange &exchange_of(int lane) { return *static_cast<Exchange *>(self->warp->lanes[lane]->operands); }

template <class Visit>
void for_each_lane(u32 lanes, Visit visit) {
    for (int lane = 0; lane < LANES; ++lane)
        if (has(lanes, lane)) visit(lane, exchange_of(lane));
}

template <class Work>
u64 exchange(const char *instruction, u32 mask, Exchange own, Work work) {
    if (const u32 lanes = meet(instruction, mask, &own)) {
        work(lanes);
        end_meeting(lanes);
    }
    return own.result;
}

void give_all(u32 lanes, u64 result) {
    for_each_lane(lanes, [&](int, Exchange &each) { each.result = result; });
}

u32 combine(Reduction how, u32 a, u32 b) {
    switch (how) {
    case Reduction::ADD:
        return a + b;
    case Reduction::MIN:
        return std::min(a, b);
    case Reduction::MAX:
        return std::max(a, b);
    case Reduction::SIGNED_MIN:
        return std::min<int>(a, b);
    case Reduction::SIGNED_MAX:
        return std::max<int>(a, b);
    }
    abort();
}

} // namespace

u32 meet(const char *instruction, u32 mask, void *operands) {
    if (!(mask & self->lane_bit())) fail(text("%s has the mask %#x, which leaves out this lane", instruction, mask));
    Warp &warp = *self->warp;
    self->waits_for = instruction;
    self->meeting_mask = mask;
    self->operands = operands;
    warp.meeting |= self->lane_bit();
    // A lane that ends wakes those that are meeting, since it may be the last that they waited for.
    while (warp.meeting & self->lane_bit()) {
        if (are_all_at(instruction, mask, mask & warp.alive)) return mask & warp.alive;
        sleep(instruction);
    }
    return 0;
}

void end_meeting(u32 lanes) {
    self->warp->meeting &= ~lanes;
    self->warp->runnable |= lanes;
    sleep("its turn");
}

void sync_warp(u32 mask) {
    exchange("__syncwarp", mask, {}, [](u32) {});
}

u64 shuffle(u32 mask, u64 value, int from_lane) {
    return exchange("shfl", mask, {value, from_lane & (LANES - 1), 0}, [](u32 lanes) {
        for_each_lane(lanes, [&](int, Exchange &each) {
            each.result = has(lanes, each.argument) ? exchange_of(each.argument).value : ~u64(0);
        });
    });
}

u32 ballot(u32 mask, bool vote) {
    return exchange("vote", mask, {vote, 0, 0}, [](u32 lanes) {
        u32 votes = 0;
        for_each_lane(lanes, [&](int lane, Exchange &each) { votes |= each.value << lane; });
        give_all(lanes, votes);
    });
}

u32 match(u32 mask, u64 value) {
    return exchange("match", mask, {value, 0, 0}, [](u32 lanes) {
        for_each_lane(lanes, [&](int, Exchange &each) {
            for_each_lane(lanes,
                          [&](int lane, Exchange &other) { each.result |= u64(other.value == each.value) << lane; });
        });
    });
}

u32 reduce(u32 mask, u32 value, Reduction how) {
    return exchange("redux", mask, {value, 0, 0}, [&](u32 lanes) {
        u32 total = value;
        for_each_lane(lanes & ~self->lane_bit(), [&](int, Exchange &each) { total = combine(how, total, each.value); });
        give_all(lanes, total);
    });
}

// NOLINTNEXTLINE(readability-non-const-parameter): the last lane to come writes through it
void load_matrices(u32 *words, const void *row) {
    check_shared(row, 16, 16);
    struct Operands {
        u32 *words;
        const u8 *row;
    } own = {words, static_cast<const u8 *>(row)};
    as_whole_warp("ldmatrix", own, [](Operands *const *lanes) {
        for (int lane = 0; lane < LANES; ++lane)
            for (int matrix = 0; matrix < 4; ++matrix)
                memcpy(&lanes[lane]->words[matrix], lanes[8 * matrix + lane / 4]->row + lane % 4 * 4, 4);
    });
}

void store_matrices(void *row, const u32 *words) {
    check_shared(row, 16, 16);
    struct Operands {
        u8 *row;
        const u32 *words;
    } own = {static_cast<u8 *>(row), words};
    as_whole_warp("stmatrix", own, [](Operands *const *lanes) {
        for (int word = 0; word < 4 * LANES; ++word)
            memcpy(lanes[word / 4]->row + word % 4 * 4, &lanes[word % LANES]->words[word / LANES], 4);
    });
}

} // namespace emulator
