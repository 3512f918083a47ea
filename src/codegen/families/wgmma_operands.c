#include "codegen/families/wgmma_operands.h"

#include "codegen/families/wgmma_shape.h"

/* Elements that the FP8 tensor cores take as they are. Any scales apply to sums. */
static bool is_plain_fp8(tilejit_format format) {
    return tj_formats[format].element == TJ_E4M3 && !tj_needs_decoding(format);
}

bool tj_wgmma_reads(tilejit_format format) { return tj_is_read_in_steps(format, STEP); }

static bool multiplies(const tj_problem *problem) {
    const tilejit_format a = tj_product_a(problem), b = problem->b;
    if (is_plain_fp8(a)) return is_plain_fp8(b) || tj_is_mxfp4(b);
    if (!tj_is_16_bit(a)) return a == b;
    if (tj_formats[a].element == TJ_BF16) return true;
    /* Of the scales that are beyond f16's range, only mxfp4's have a way round it. */
    if (tj_has_group_size(b)) return problem->b_scale_type == TILEJIT_F16;
    return tj_is_mxfp4(b) || !tj_has_power_of_two_scales(b);
}

bool tj_wgmma_accepts(const tj_problem *problem, const tj_gpu *gpu, tj_refusal *refusal) {
    if (gpu->capability != 90)
        return tj_refuse(refusal, TJ_KEY(kernel), "wgmma runs only on sm_90a, not on %s. Use mma.", gpu->arch);
    if (!multiplies(problem))
        return tj_refuse(refusal, TJ_KEY(kernel), "wgmma has no kernel for %s × %s%s. Use mma.",
                         tj_formats[tj_product_a(problem)].name, tj_formats[problem->b].name,
                         tj_is_16_bit(tj_product_a(problem)) ? " with scales beyond f16's range" : "");
    if (problem->b_layout != TILEJIT_WEIGHTS_NK)
        return tj_refuse(refusal, TJ_KEY(kernel), "wgmma cannot read b_layout=%s. Use mma, or convert b to nk.",
                         tj_weight_layouts[problem->b_layout].name);
    return true;
}

bool tj_wgmma_check_expand(const tj_problem *given, const tj_tile *tile, tj_refusal *refusal) {
    if (!tile->expand) return true;
    if (tj_is_fast_tile(tile)) return tj_refuse(refusal, TJ_KEY(expand), "a fast tile decodes its weights. Use false.");
    const tilejit_format a = tj_product_a(given);
    if (!tj_is_mxfp4(given->b) || !tj_may_multiply_in_fp8(a))
        return tj_refuse(refusal, TJ_KEY(expand),
                         "only FP4 weights with power-of-two scales are expanded, and only for FP8 tensor cores: not "
                         "those of %s × %s. Use false.",
                         tj_formats[a].name, tj_formats[given->b].name);
    if (has_token_factors(given) && !tj_is_on(tile->swap))
        return tj_refuse(refusal, TJ_KEY(expand), "with %s tokens it needs `swap`. Set that too, or use false.",
                         tj_formats[a].name);
    if (given->groups)
        return tj_refuse(refusal, TJ_KEY(expand), "a grouped product may use few of its weights. Use false.");
    return true;
}

/* A fast tile's only pass over a is the one that quantizes it by rows. A quantize_a keeps its own quantizer, unless it
 * is by rows too, and the pass can put the tokens in the order of weights that are decoded. */
static bool may_round_tokens(const tj_problem *given) {
    if (!given->quantize_a) return tj_is_16_bit(given->a);
    return tj_has_row_scales(given->quantize_a) && tj_needs_decoding(given->b);
}

bool tj_wgmma_usually_arranges(const tj_problem *given, const tj_tile *tile) {
    return tj_is_fast_tile(tile) ? may_round_tokens(given) : tj_needs_decoding(tj_product_a(given));
}

static bool check_fast(const tj_problem *given, const tj_tile *tile, tj_refusal *refusal) {
    if (!tj_groups_are_whole_steps(given, STEP))
        return tj_refuse(refusal, TJ_KEY(fast), "it needs a group_size that is K or a multiple of %d. Use false.",
                         STEP);
    if (tile->arrange && !may_round_tokens(given))
        return tj_refuse(refusal, TJ_KEY(arrange), "a fast tile reads the tokens of %s × %s as stored. Use false.",
                         tj_formats[tj_product_a(given)].name, tj_formats[given->b].name);
    if (!tile->arrange && tj_is_16_bit(tj_product_a(given)))
        return tj_refuse(refusal, TJ_KEY(arrange), "a fast tile must first quantize %s tokens. Use true.",
                         tj_formats[given->a].name);
    return true;
}

static bool check_arrange(const tj_problem *problem, const tj_tile *tile, tj_refusal *refusal) {
    if (tj_is_on(tile->reorder)) return true; /* which has its own rules */
    const tilejit_format a = tj_product_a(problem);
    if (!tile->arrange) {
        if (!tj_needs_decoding(a)) return true;
        return tj_refuse(refusal, TJ_KEY(arrange), "the tensor cores cannot read %s tokens as stored. Use true.",
                         tj_formats[a].name);
    }
    if (!tj_needs_decoding(a) && !tj_needs_decoding(problem->b))
        return tj_refuse(refusal, TJ_KEY(arrange), "FP8 weights need no decoding. Use false.");
    if (tj_splits_tokens(problem) || has_token_factors(problem) || tj_has_group_size(problem->b))
        return tj_refuse(refusal, TJ_KEY(arrange), "%s × %s reads its tokens as stored. Use false.", tj_formats[a].name,
                         tj_formats[problem->b].name);
    return true;
}

bool tj_wgmma_can_reorder(const tj_problem *problem) {
    return is_plain_fp8(tj_product_a(problem)) && problem->prepare && tj_is_mxfp4(problem->b);
}

static bool check_reorder(const tj_problem *problem, const tj_tile *tile, tj_refusal *refusal) {
    const bool has_fast_pass = tile->arrange && tj_is_fast_tile(tile);
    if (!tj_is_on(tile->reorder) || (tj_wgmma_can_reorder(problem) && !has_fast_pass)) return true;
    return tj_refuse(refusal, TJ_KEY(reorder),
                     "it is for FP8 tokens with prepared FP4 weights that are not expanded, and not for a fast tile "
                     "with `arrange`. Use false.");
}

/* The passes over tokens with scales of one byte go by the product's rows, and a global scale is that of those rows. */
static bool check_gather(const tj_problem *problem, const tj_tile *tile, tj_refusal *refusal) {
    if (!tj_is_on(tile->gather)) return true;
    const tilejit_format a = tj_product_a(problem);
    if (!problem->groups || tj_has_byte_scales(a) || tj_formats[a].global_scale)
        return tj_refuse(refusal, TJ_KEY(gather),
                         "it is for groups of tokens with no global scale and no scales of one byte. Use false.");
    if (tj_row_bytes(a, problem->k) % TJ_PIECE == 0) return true;
    return tj_refuse(refusal, TJ_KEY(gather), "it needs tokens of a multiple of %d bytes. Use false.", TJ_PIECE);
}

/* The ups of a tile must lie in one block of b, as its gates do. */
static bool check_folding(const tj_problem *problem, const tj_tile *tile, tj_refusal *refusal) {
    if (!folds_weight_scales(problem, tile) || !has_halves_apart(problem) || problem->n % tile->block_n == 0)
        return true;
    if (tj_is_on(tile->swap))
        return tj_refuse(refusal, TJ_KEY(swap), "with this epilogue it needs a BLOCK_N that divides N. Use false.");
    return tj_refuse(refusal, TJ_KEY(block_n), "it must divide N for %s × %s with this epilogue, or be above %d.",
                     tj_formats[tj_product_a(problem)].name, tj_formats[problem->b].name,
                     tj_formats[problem->b].scale_rows);
}

bool tj_wgmma_check_operands(const tj_problem *given, const tj_tile *tile, tj_refusal *refusal) {
    const tj_problem seen = tj_wgmma_as_multiplied(given, tile);
    const bool is_arranged_rightly =
        tj_is_fast_tile(tile) ? check_fast(given, tile, refusal) : check_arrange(&seen, tile, refusal);
    return is_arranged_rightly && check_reorder(&seen, tile, refusal) && check_gather(&seen, tile, refusal) &&
           check_folding(&seen, tile, refusal);
}
