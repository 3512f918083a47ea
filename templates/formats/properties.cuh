// What a format says about itself. Kernels branch on these properties, and assert those that a special path assumes.
#pragma once

#include "config.cuh"
#include "ptx/types.cuh"

// A format without scales is its own number type.
template <class Number, int NUMBER_BITS>
struct PlainProperties {
    using Element = Number;
    using Scale = void;
    enum : int { BITS = NUMBER_BITS, BLOCK = 0, SCALE_ROWS = 1, SCALE_BYTES = 0 };
    enum : bool { ROW_SCALE = false, ANY_GROUP = false, SCALES_SUMS = false };
};

// One scale covers K elements of each of ROWS rows. K may be WHOLE_ROW, or GROUP_SIZE_GIVEN: the problem then has a
// group size, which is a multiple of BLOCK, and may have zero points. A product knows them as GROUP_SIZE and ZEROS.
template <class ElementType, class ScaleType, int ROWS, int K>
struct ScaledProperties {
    using Element = ElementType;
    using Scale = ScaleType;
    enum : int { BITS = Element::BITS }; // of an element
    enum : int { SCALE_ROWS = ROWS, SCALE_BYTES = Scale::BITS / 8 };
    enum : bool { ROW_SCALE = K == WHOLE_ROW }; // whether a scale is applied to the whole sum
    enum : bool { ANY_GROUP = K == GROUP_SIZE_GIVEN };
    enum : int { BLOCK = ROW_SCALE ? 0 : ANY_GROUP ? 32 : K }; // elements that are sure to share any other scale

    // A block scale of one byte is applied as elements are decoded. A wider one would be rounded there, so `decode`
    // leaves it out, and it multiplies the sum of its part of K.
    enum : bool { SCALES_SUMS = BLOCK > 0 && SCALE_BYTES > 1 };
};

// The generated header spells a scaled format as Scaled<Element, Scale, ROWS, K>, and defines the special Ks. Each has
// a specialization, with its decode, in a header of this folder.
template <class Element, class Scale, int ROWS, int K>
struct Scaled {
    static_assert(sizeof(Element) == 0, "templates/formats has no decode for this format");
};

template <class Format, class Number>
constexpr bool has_elements = same_type<typename Format::Element, Number>;

template <class Format, class Number>
constexpr bool has_scales = same_type<typename Format::Scale, Number>;

// ---- Defaults for a format's decode: see formats.cuh ----

// A format whose multipliers serve its whole range at one speed.
struct OneRange {
    enum : bool { MAY_BE_WIDE = false };
    static INLINE u32 wide_bits(u32) { return 0; }
};

struct WithoutBlockScales : OneRange {
    enum : int { GAIN = 1 };

    template <class T>
    static INLINE u32 multipliers(u32) {
        return 0;
    }
};
