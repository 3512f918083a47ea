// The readers of int4 weights, for 16-bit tokens in their own order. See fragments.cuh.
#pragma once

#include "wgmma/fragments.cuh"

// For a STEPWISE tile, whose steps each lie in one group. The producers give the scale as a float, and then what takes
// the zero point away.
template <class Format>
struct UnscaledInt4Reader : RowFactors {
    static_assert(has_elements<Format, INT4> && Compute::BITS == 16 && STEP_GROUPS == 1);

    u32 words[2][4], terms[2];

    INLINE void load(const Rows &rows) {
#pragma unroll
        for (int half = 0; half < 2; ++half) {
            const uint2 group = rows.scales<uint2>(half);
            rows.prepared_words(half, words[half]);
            factors[half] = __uint_as_float(group.x);
            terms[half] = group.y;
        }
    }

    template <bool WIDE>
    INLINE void read(int quarter, Quarter &fragments) const {
#pragma unroll
        for (int half = 0; half < 2; ++half) {
            u32 pairs[4];
            Format::template decode<Compute>(&words[half][quarter], terms[half], pairs);
            set_fragments(fragments, half, pairs);
        }
    }
};

// ---- For other tiles, which scale each weight ----

// What the producers make of a group: its scale in the low half, and in the high half what takes its zero point away.
// With FUSED, that is already scaled.
template <class Format, class T = Compute>
struct Int4Group {
    // The usual zero point times a scale is exact. In bf16 one FMA then converts, centres and scales a weight.
    enum : bool { FUSED = same_type<T, BF16> && !ZEROS };

    // In f16, q - z times a scale from 4096 up overflows. So does FUSED's scale · 2^126 from 4 up. In bf16, a weight
    // over GAIN is a subnormal if its scale is below 2^-119. Such scales are wide.
    enum : bool { MAY_OVERFLOW = same_type<T, F16> || FUSED };
    enum : u32 { LARGE = same_type<T, F16> ? 0x6C00 : 0x4080, SMALL = (127 - 119) << 7 };

    u32 bits;

    static INLINE Int4Group of(u32 stored_scale, u32 zero_point) {
        using Scale = typename Format::Scale;
        static_assert(same_type<T, BF16> || same_type<Scale, F16>, "f16 lacks the range of bf16 scales");
        const u32 scale = same_type<Scale, T> ? stored_scale : T::pack(Scale::to_float(stored_scale), 0);
        if constexpr (FUSED) return {BF16::multiply(low_twice(scale), 0xBD803F80)}; // 1 and -8 / GAIN
        return {permute(scale, Format::template multipliers<T>(zero_point), 0x5410)};
    }

    INLINE bool is_large() const { return MAY_OVERFLOW && (bits & 0x7FFF) >= LARGE; }
    INLINE bool is_small() const { return has_scales<Format, BF16> && (bits & 0x7FFF) - 1 < SMALL - 1; }
};

// Of one row.
template <class Format>
struct alignas(4 * STEP_GROUPS) StepGroups {
    Int4Group<Format> at[STEP_GROUPS];

    INLINE bool has_small() const {
        bool small = false;
#pragma unroll
        for (const Int4Group<Format> &group : at) small |= group.is_small();
        return small;
    }
};

enum : int { WIDE_INT4_TURNS = same_type<Compute, F16> ? 16 : 1 }; // to a step

template <class Format, class T = Compute>
class Int4Reader {
  public:
    static_assert(has_elements<Format, INT4> && Compute::BITS == 16);

    INLINE void load(const Rows &rows) {
#pragma unroll
        for (int half = 0; half < 2; ++half) {
            rows.prepared_words(half, words[half]);
            groups[half] = rows.scales<StepGroups<Format>>(half);
        }
    }

    template <bool WIDE>
    INLINE void read(int quarter, Quarter &fragments) const {
#pragma unroll
        for (int half = 0; half < 2; ++half) {
            const u32 group = groups[half].at[quarter * STEP_GROUPS / 4].bits;
            u32 pairs[4];
            if constexpr (Group::FUSED && !WIDE) {
                const u32 factors = BF16::multiply(low_twice(group), Format::BF16_RESTORERS);
                Format::decode_bf16(words[half][quarter], factors, high_twice(group), pairs);
            } else {
                const u32 usual = Format::template multipliers<T>(Format::Element::USUAL_ZERO * 0x0101);
                Format::template decode<T>(&words[half][quarter], ZEROS ? high_twice(group) : usual, pairs);
#pragma unroll
                for (u32 &pair : pairs) {
                    if constexpr (WIDE && LIFTS) pair = T::multiply(pair, truncate_to_bf16(lifts[half], lifts[half]));
                    pair = T::multiply(pair, low_twice(group));
                }
            }
            set_fragments(fragments, half, pairs);
        }
    }

    // In a stage with a wide scale, these come before and after each turn's read<true>.
    //
    // In f16 a turn takes a sixteenth of a large scale, and the first one also takes the others. In bf16 a row with a
    // small scale has its true size for the step, and so have its sums.
    template <int COUNT>
    INLINE void begin_wide_turn(int turn, float (&sums)[COUNT]) {
        if constexpr (same_type<T, F16>) {
#pragma unroll
            for (int i = 0; i < 2 * STEP_GROUPS; ++i) {
                Group &group = groups[i % 2].at[i / 2];
                const float share = group.is_large() ? 1.0f / WIDE_INT4_TURNS : turn == 0;
                group.bits = F16::multiply(group.bits, F16::pack(share, 1));
            }
        }
        if constexpr (LIFTS) {
#pragma unroll
            for (int half = 0; half < 2; ++half) lifts[half] = groups[half].has_small() ? Format::GAIN : 1;
            scale_rows(sums, lifts[0], lifts[1]);
        }
    }

    template <int COUNT>
    INLINE void end_wide_turn(float (&sums)[COUNT]) const {
        constexpr float BACK = 1.0f / Format::GAIN;
        if constexpr (LIFTS) scale_rows(sums, lifts[0] > 1 ? BACK : 1, lifts[1] > 1 ? BACK : 1);
    }

  private:
    using Group = Int4Group<Format>;
    enum : bool { LIFTS = has_scales<Format, BF16> }; // no f16 scale is small

    u32 words[2][4];
    StepGroups<Format> groups[2];
    float lifts[2]; // of each row, in a wide turn

    // Being opaque keeps this between the wait before it and the fence after it.
    template <int COUNT>
    static INLINE void scale_rows(float (&sums)[COUNT], float first, float second) {
#pragma unroll
        for (int i = 0; i < COUNT; ++i) sums[i] = opaque(opaque(sums[i]) * (i / 2 % 2 ? second : first));
    }
};
