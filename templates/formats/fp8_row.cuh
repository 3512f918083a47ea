// fp8-row: E4M3 elements, with an fp32 scale to a row that is applied to the sum.
#pragma once

#include "formats/elements.cuh"

struct FP8Row : WithoutBlockScales {
    enum : int { BITS = 8 };
    enum : bool { ROW_SCALE = true };

    template <class T>
    static INLINE void decode(const u32 *words, u32, u32 (&pairs)[4]) {
#pragma unroll
        for (int j = 0; j < 4; ++j) {
            const u32 bytes = permute(words[0], words[1], j < 2 ? 0x5140 : 0x7362) >> j % 2 * 16;
            if constexpr (same_type<T, F16>) {
                pairs[j] = e4m3_to_f16(bytes);
            } else {
                const float2 values = e4m3_to_floats(bytes);
                pairs[j] = truncate_to_bf16(values.x, values.y);
            }
        }
    }
};

// mxfp4 weights as expand.cu leaves them. The main loop applies their units.
struct Expanded : FP8Row {
    enum : bool { ROW_SCALE = false };
};
