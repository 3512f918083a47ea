// What the router gave: each token's top_k experts and their weights.
#pragma once

#include "formats/floats.cuh"
#include "moe/moe_parameters.h"

using Parameters = tj_moe_parameters;

enum : u32 { SKIPPED = ~0u }; // as an expert and as a row

// Ids are read as unsigned, which puts negative ones above every expert.
template <class Id>
INLINE Id id_of(const Parameters &p, u32 token, u32 j) {
    return reinterpret_cast<const Id *>(p.ids + token * p.id_row_stride)[j];
}

INLINE u32 expert_of(const Parameters &p, u32 token, u32 j) {
    const u64 id = p.id_bytes == 8 ? id_of<u64>(p, token, j) : id_of<u32>(p, token, j);
    return id < p.experts ? u32(id) : SKIPPED;
}

// A skipped choice's may be anything, NaN included.
INLINE float weight_of(const Parameters &p, u32 token, u32 j) {
    const u8 *weights = p.weights + token * p.weight_row_stride;
    if (p.weight_type == TJ_WEIGHTS_F32) return reinterpret_cast<const float *>(weights)[j];
    const u16 bits = reinterpret_cast<const u16 *>(weights)[j];
    return p.weight_type == TJ_WEIGHTS_F16 ? F16::to_float(bits) : BF16::to_float(bits);
}
