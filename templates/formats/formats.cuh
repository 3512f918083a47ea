// Every format, each with its decode.
//
// Kernels take eight elements of a row at a time. The tensor cores accept any order of K as long as both operands share
// it, so all formats decode to the order that is cheapest for FP4: register j pairs element j with element j + 4.
//
// Beside what properties.cuh gives it, a format has:
//   multipliers<T>(bytes)             two block scales as two T
//   decode<T>(words, multiplier, out) eight elements as four pairs of T, given their multiplier in both halves
//   MAY_BE_WIDE, wide_bits(pair)      whether some of b's multipliers, and which, need a slower way to decode
//   GAIN                              what restores decoded elements to their values, applied to the fp32 sum
// and if it has block scales of one byte:
//   scales_to_floats(bytes)           two block scales as they are
//   Raised                            if they are E8M0, how they scale prepared elements: see e8m0.cuh
//   over_peak(bytes, peak)            what a FAST tile's reader needs of two block scales, in 16 bits each
// and if it has FP4 elements:
//   scale<T, WIDE>(pair, multiplier)  a pair of elements times their multiplier
//   RELATIVE_SCALES, relative_scale(i)  what a scale over its row's peak can be. over_peak gives eight times i
#pragma once

#include "formats/floats.cuh"
#include "formats/fp8.cuh"
#include "formats/int4.cuh"
#include "formats/mxfp4.cuh"
#include "formats/mxfp8.cuh"
#include "formats/nvfp4.cuh"
