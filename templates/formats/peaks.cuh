// Finds the peak of each row of weights: the power of two of its largest scale, as E8M0, or NaN if a scale is not
// finite. Blocks of floats that are all zero do not count, since quantizers give those any scale. Formats and layouts
// are parameters.
#pragma once

#include "formats/e8m0.cuh"
#include "formats/layouts.cuh"
#include "formats/prepare_parameters.h"

// An exponent moves from its type's bias to E8M0's.
INLINE u32 peak_of_scale(const tj_peaks_parameters &p, u32 bits) {
    if (p.scale_type == TJ_PEAKS_OF_E8M0) return bits;
    if (p.scale_type == TJ_PEAKS_OF_E4M3) return (bits & 0x7F) == 0x7F ? E8M0::NAN_BYTE : (bits >> 3 & 15) + (127 - 7);
    if (p.scale_type == TJ_PEAKS_OF_BF16) return bits >> 7 & 0xFF;
    return (bits >> 10 & 31) == 31 ? E8M0::NAN_BYTE : (bits >> 10 & 31) + (127 - 15);
}

INLINE i64 element_offset(const tj_stored_array &elements, u32 row, u32 byte) {
    if (elements.layout == TJ_ELEMENTS_KN) return ElementsKN::offset(row, byte, elements.row_stride);
    if (elements.layout == TJ_ELEMENTS_AITER) return ElementsAiter::offset(row, byte, elements.row_stride);
    return ElementsNK::offset(row, byte, elements.row_stride);
}

INLINE i64 scale_offset(const tj_stored_array &scales, u32 row, u32 block) {
    if (scales.layout == TJ_SCALES_128X4) return Scales128x4::offset(row, block, scales.row_stride);
    if (scales.layout == TJ_SCALES_AITER) return ScalesAiter::offset(row, block, scales.row_stride);
    return ScalesRows::offset(row, block, scales.row_stride);
}

INLINE bool is_block_of_zeros(const tj_peaks_parameters &p, u64 matrix, u32 row, u32 block) {
    const u8 *elements = p.elements.bytes + matrix * p.elements.matrix_stride;
    const u32 magnitudes = p.element_bits == 4 ? 0x77 : 0x7F;
    for (u32 byte = block * p.block_bytes; byte < (block + 1) * p.block_bytes; ++byte)
        if (elements[element_offset(p.elements, row, byte)] & magnitudes) return false;
    return true;
}

INLINE bool has_e4m3_nan(const tj_peaks_parameters &p, u64 matrix, u32 row) {
    const u8 *elements = p.elements.bytes + matrix * p.elements.matrix_stride;
    bool found = false;
    for (u32 byte = lane_index(); byte < p.blocks * p.block_bytes; byte += 32)
        found |= (elements[element_offset(p.elements, row, byte)] & 0x7F) == 0x7F;
    return __any_sync(~0u, found);
}

// A warp takes a row. It looks at a block's elements only where its scale would raise the peak.
INLINE void find_peaks(const tj_peaks_parameters &p) {
    constexpr u32 WARPS_OF_BLOCK = THREADS / 32;
    const bool integers = p.scale_type == TJ_PEAKS_OF_BF16 || p.scale_type == TJ_PEAKS_OF_F16;
    const u64 rows = u64(p.matrices) * p.n, warps = u64(gridDim.x) * WARPS_OF_BLOCK;
    for (u64 index = u64(blockIdx.x) * WARPS_OF_BLOCK + threadIdx.x / 32; index < rows; index += warps) {
        const u64 matrix = index / p.n;
        const u32 row = index % p.n;
        const u8 *scales = p.scales.bytes + matrix * p.scales.matrix_stride;
        u32 peak = peak_of_scale(p, 0);
        for (u32 block = lane_index(); block < p.blocks; block += 32) {
            const u8 *scale = scales + scale_offset(p.scales, row, integers ? 2 * block : block);
            const u32 own = peak_of_scale(p, integers ? *reinterpret_cast<const u16 *>(scale) : *scale);
            if (own <= peak) continue;
            if (own == E8M0::NAN_BYTE || integers || !is_block_of_zeros(p, matrix, row, block)) peak = own;
        }
        peak = __reduce_max_sync(~0u, peak);
        if (p.marks_nan_elements && has_e4m3_nan(p, matrix, row)) peak = E8M0::NAN_BYTE;
        if (lane_index() == 0) p.peaks[index] = peak;
    }
}
