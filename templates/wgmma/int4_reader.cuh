// The readers of int4 weights, for 16-bit tokens in their own order. See fragments.cuh.
#pragma once

#include "wgmma/fragments.cuh"

// What the producers make of a group: its scale in the low half, and in the high half what takes its zero point away.
// The usual zero point times a scale is exact in bf16. So with FUSES_INT4 that half is already scaled, and one FMA
// converts, centres and scales a weight.
template <class Format, class T = Compute>
struct Int4Group {
    // In f16, q - z times a scale from 4096 up overflows. So does the fused factor, scale · 2^126, from 4 up. In bf16,
    // a weight over GAIN is a subnormal if its scale is below 2^-119. Such scales are wide.
    enum : bool { MAY_OVERFLOW = same_type<T, F16> || FUSES_INT4 };
    enum : u32 { LARGE = same_type<T, F16> ? 0x6C00 : 0x4080, SMALL = (127 - 119) << 7 };

    u32 bits;

    // Two neighbouring groups share most of the work. This gives their scales as the others take them.
    static INLINE u32 converted(u32 stored_scales) {
        using Scale = typename Format::Scale;
        static_assert(same_type<T, BF16> || same_type<Scale, F16>, "f16 lacks the range of bf16 scales");
        if constexpr (same_type<Scale, T> || STEPWISE) return stored_scales;
        return T::pack(Scale::to_float(stored_scales), Scale::to_float(stored_scales >> 16));
    }

    static INLINE Int4Group of(u32 scales, u32 zero_points, int which) {
        if constexpr (FUSES_INT4) return {BF16::multiply(half_twice(scales, which), 0xBD803F80)}; // 1 and -8 / GAIN
        return {permute(scales, Format::template multipliers<T>(zero_points), which ? 0x7632 : 0x5410)};
    }

    // Whether |scale| ≥ size. This and the next two answer for each of two scales in its sign bit, and leave the other
    // bits undefined.
    static INLINE u32 are_at_least(u32 scales, u32 size) { return (scales & 0x7FFF7FFF) + (0x8000 - size) * 0x10001; }
    static INLINE u32 are_large(u32 scales) { return MAY_OVERFLOW ? are_at_least(scales, LARGE) : 0; }
    static INLINE u32 are_small(u32 scales) {
        return has_scales<Format, BF16> ? are_at_least(scales, 1) & ~are_at_least(scales, SMALL) : 0;
    }

    static INLINE u32 wide_bits(u32 scales) { return (are_large(scales) | are_small(scales)) & T::SIGN_BITS; }

    INLINE bool is_large() const { return are_large(bits) & 0x8000; }
    INLINE bool is_small() const { return are_small(bits) & 0x8000; }
};

// Of one row. A step has STEP_GROUPS equal parts that each lie in one group.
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

// What both readers load for a step.
template <class Format>
struct LoadedInt4 {
    static_assert(has_elements<Format, INT4> && Compute::BITS == 16);

    u32 words[2][4];
    StepGroups<Format> groups[2];

    INLINE void load(const Rows &rows) {
#pragma unroll
        for (int half = 0; half < 2; ++half) {
            rows.prepared_words(half, words[half]);
            groups[half] = rows.scales<StepGroups<Format>>(half);
        }
    }

    INLINE u32 group_bits(int half, int quarter) const { return groups[half].at[quarter * STEP_GROUPS / 4].bits; }
};

// ---- For a STEPWISE tile, which scales each group's sums. Its scales stay as they are stored ----

template <class Format>
struct UnscaledInt4Reader : LoadedInt4<Format> {
    static_assert(has_elements<Format, INT4> && !FUSES_INT4);

    template <bool WIDE>
    INLINE void read(int quarter, Quarter &fragments) const {
#pragma unroll
        for (int half = 0; half < 2; ++half) {
            u32 pairs[4];
            Format::template decode<Compute>(&this->words[half][quarter], high_twice(this->group_bits(half, quarter)),
                                             pairs);
            set_fragments(fragments, half, pairs);
        }
    }

    // Of both rows in the first group, then of both in the next.
    INLINE float factor(int index) const { return Format::Scale::to_float(this->groups[index % 2].at[index / 2].bits); }
};

// ---- For other tiles, which scale each weight ----

enum : int { WIDE_INT4_TURNS = same_type<Compute, F16> ? 16 : 1 }; // to a step

template <class Format, class T = Compute>
class Int4Reader : public LoadedInt4<Format> {
  public:
    template <bool WIDE>
    INLINE void read(int quarter, Quarter &fragments) const {
#pragma unroll
        for (int half = 0; half < 2; ++half) {
            const u32 group = this->group_bits(half, quarter);
            u32 pairs[4];
            if constexpr (FUSES_INT4 && !WIDE) {
                const u32 factors = BF16::multiply(low_twice(group), Format::BF16_RESTORERS);
                Format::decode_bf16(words[half][quarter], factors, high_twice(group), pairs);
            } else {
                Format::template decode<T>(&words[half][quarter], centring(group), pairs);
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

    using LoadedInt4<Format>::words;
    using LoadedInt4<Format>::groups;
    float lifts[2]; // of each row, in a wide turn

    // What takes the zero point away. A fused group's own is already scaled.
    static INLINE u32 centring(u32 group) {
        return FUSES_INT4 ? Format::template multipliers<T>(Format::Element::USUAL_ZERO * 0x0101) : high_twice(group);
    }

    // Being opaque keeps this between the wait before it and the fence after it.
    template <int COUNT>
    static INLINE void scale_rows(float (&sums)[COUNT], float first, float second) {
#pragma unroll
        for (int i = 0; i < COUNT; ++i) sums[i] = opaque(opaque(sums[i]) * (i / 2 % 2 ? second : first));
    }
};
