#include "format/pairs.h"

bool tj_is_pair(tilejit_format a, tilejit_format b) {
    if (!tj_is_quantized(b) || !tj_can_be_a(a)) return false;
    return a == b || tj_is_16_bit(a) || tj_element_bits(a) == 8;
}

/* Fills `pairs`, and returns how many there are. */
static int list_pairs(tj_pair pairs[TJ_FORMAT_COUNT * TJ_FORMAT_COUNT]) {
    int count = 0;
    for (int a = 0; a < TJ_FORMAT_COUNT; a++)
        for (int b = 0; b < TJ_FORMAT_COUNT; b++) {
            const tj_pair pair = {(tilejit_format)a, (tilejit_format)b};
            if (tj_is_pair(pair.a, pair.b)) pairs[count++] = pair;
        }
    return count;
}

int tj_pair_count(void) {
    tj_pair pairs[TJ_FORMAT_COUNT * TJ_FORMAT_COUNT];
    return list_pairs(pairs);
}

tj_pair tj_pair_at(int index) {
    tj_pair pairs[TJ_FORMAT_COUNT * TJ_FORMAT_COUNT] = {0};
    list_pairs(pairs);
    return pairs[index];
}

tj_type tj_decoded_type(tilejit_format a, tilejit_format b) {
    /* f16 has more bits, so it serves unless something needs bf16's range. */
    if (tj_formats[a].element == TJ_BF16) return TJ_BF16;
    return tj_has_power_of_two_scales(a) || tj_has_power_of_two_scales(b) ? TJ_BF16 : TJ_F16;
}

bool tj_may_multiply_in_fp8(tilejit_format a) {
    return tj_formats[a].element == TJ_E4M3 || tj_has_power_of_two_scales(a);
}

tj_scale_place tj_scale_place_of(tilejit_format format, tj_type compute) {
    if (!tj_has_block_scales(format)) return TJ_SCALE_IN_EPILOGUE;
    if (!tj_has_byte_scales(format)) return TJ_SCALE_AFTER_STEPS; /* a scaled element has too many bits */
    return tj_type_holds(compute, tj_formats[format].scale) ? TJ_SCALE_AT_DECODE : TJ_SCALE_AFTER_STEPS;
}
