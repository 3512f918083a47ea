// fp8-row, fp8-group and fp8-block: E4M3 elements, with fp32 scales that are applied to sums. fp8-tensor has no such
// scales, and is plain E4M3.
#pragma once

#include "formats/e4m3.cuh"

template <int ROWS, int K>
struct Scaled<E4M3, F32, ROWS, K> : ScaledProperties<E4M3, F32, ROWS, K>, WithoutBlockScales {
    template <class T>
    static INLINE void decode(const u32 *words, u32 multiplier, u32 (&pairs)[4]) {
        E4M3::decode<T>(words, multiplier, pairs);
    }
};

using FP8Row = Scaled<E4M3, F32, 1, WHOLE_ROW>;
