// The reader of int4 weights, for 16-bit tokens in their own order. See fragments.cuh.
#pragma once

#include "wgmma/fragments.cuh"

// In f16, q - z times a scale from 4096 up can overflow. Such a scale is wide.
enum : u32 { WIDE_F16_SCALE = 0x6C00, WIDE_INT4_TURNS = 16 };

template <class Format, class T = Compute>
struct Int4Reader {
    static_assert(has_elements<Format, INT4> && Compute::BITS == 16);

    u32 words[2][4];
    uint4 groups[2]; // for each of four chunks its scale, and then what takes its zero point away

    INLINE void load(const Rows &rows) {
#pragma unroll
        for (int half = 0; half < 2; ++half) {
            rows.prepared_words(half, words[half]);
            groups[half] = rows.scales<uint4>(half);
        }
    }

    // A stage with a wide scale is multiplied 16 times: a sixteenth of that scale each time, and the others once.
    INLINE void keep_share(int turn) {
#pragma unroll
        for (int i = 0; i < 4; ++i) {
            u32 &scales = (&groups[i / 2].x)[i % 2], factors = 0;
#pragma unroll
            for (int shift = 0; shift < 32; shift += 16) {
                const u32 once = turn == 0 ? 0x3C00 : 0, sixteenth = 0x2C00;
                factors |= ((scales >> shift & 0x7FFF) >= WIDE_F16_SCALE ? sixteenth : once) << shift;
            }
            scales = F16::multiply(scales, factors);
        }
    }

    template <bool WIDE>
    INLINE void read(int quarter, Quarter &fragments) const {
#pragma unroll
        for (int half = 0; half < 2; ++half) {
            const u32 *group = &groups[half].x + quarter / 2;
            u32 pairs[4];
            Format::template decode<Compute>(&words[half][quarter], half_twice(group[2], quarter % 2), pairs);
#pragma unroll
            for (u32 &pair : pairs) pair = T::multiply(pair, half_twice(group[0], quarter % 2));
            set_fragments(fragments, half, pairs);
        }
    }
};
