#include "codegen/family.h"

#include "codegen/one_method.h"
#include "format/rounding.h"

#define FAMILY_ROW(ID, name) [TJ_##ID] = &tj_##name##_family,
static const tj_family *const families[TJ_FAMILY_COUNT] = {TJ_FAMILIES(FAMILY_ROW)};

const tj_family *tj_family_of(const tj_tile *tile) { return families[tile->kernel]; }

bool tj_computes_products(tj_family_id family) { return families[family]->method != NULL; }

static bool check_operation(const tj_problem *problem, const tj_tile *tile, tj_refusal *refusal) {
    const bool is_product = !tj_is_quantizer(problem);
    const char *name = tj_family_name(tile->kernel), *general = tj_family_name(TJ_GENERAL_FAMILY);
    if (is_product && !tj_computes_products(tile->kernel))
        return tj_refuse(refusal, TJ_KEY(kernel), "%s computes no product. Use another family, such as %s.", name,
                         general);
    if (!is_product && tj_computes_products(tile->kernel))
        return tj_refuse(refusal, TJ_KEY(kernel), "%s computes products. Use %s.", name,
                         tj_family_name(TJ_QUANTIZER_FAMILY));
    if (is_product && problem->k == 0 && tile->kernel != TJ_GENERAL_FAMILY)
        return tj_refuse(refusal, TJ_KEY(kernel), "only %s takes K = 0. Use %s.", general, general);
    return true;
}

static bool check_format(tj_family_id family, tilejit_format format, tj_refusal *refusal) {
    if (format == TILEJIT_NO_FORMAT || families[family]->reads(format)) return true;
    const bool has_remedy = family != TJ_QUANTIZER_FAMILY && families[TJ_GENERAL_FAMILY]->reads(format);
    if (!has_remedy)
        return tj_refuse(refusal, TJ_KEY(kernel), "%s has no kernel for %s.", tj_family_name(family),
                         tj_formats[format].name);
    return tj_refuse(refusal, TJ_KEY(kernel), "%s has no kernel for %s. Use %s.", tj_family_name(family),
                     tj_formats[format].name, tj_family_name(TJ_GENERAL_FAMILY));
}

static bool check_formats(const tj_problem *problem, const tj_tile *tile, tj_refusal *refusal) {
    if (tj_is_quantizer(problem)) return check_format(tile->kernel, problem->to, refusal);
    return check_format(tile->kernel, tj_product_a(problem), refusal) &&
           check_format(tile->kernel, problem->b, refusal) &&
           check_format(TJ_QUANTIZER_FAMILY, problem->quantize_a, refusal);
}

static bool check_keys(const tj_tile *tile, tj_refusal *refusal) {
    const unsigned known = TJ_COMMON_KEYS | tj_family_of(tile)->keys;
    for (int key = 0; key < TJ_TILE_KEY_COUNT; key++)
        if (tj_tile_get(tile, key) != TJ_UNSET && !(known & 1U << key))
            return tj_refuse(refusal, key, "%s has no such key. Leave it out.", tj_family_name(tile->kernel));
    return true;
}

/* Rounding is the user's choice, so no tile or record may bring it along. */
static bool check_precision(const tj_problem *problem, const tj_tile *tile, tj_refusal *refusal) {
    if (tile->fast == TJ_UNSET || tj_is_fast(problem)) return true;
    if (problem->precision == TILEJIT_PRECISION_FULL)
        return tj_refuse(refusal, TJ_KEY(fast), "the problem has precision=full. Use false, or add precision=fast.");
    return tj_refuse(refusal, TJ_KEY(fast), "%s × %s has no faster precision. Use false.",
                     tj_formats[tj_product_a(problem)].name, tj_formats[problem->b].name);
}

/* rep_m, rep_n and rep_k count the atoms of the scale layouts that a stage covers. */
static bool derive_repeats(const tj_problem *problem, tj_tile *tile, tj_refusal *refusal) {
    const tj_scale_layout *b = &tj_scale_layouts[problem->b_scales];
    const tj_scale_layout *a = tj_has_block_scales(problem->a) ? &tj_scale_layouts[problem->a_scales] : b;
    const int block = tj_block_k(problem->b);
    const struct {
        int key, size_key, atom;
    } repeats[] = {
        {TJ_KEY(rep_m), TJ_KEY(block_m), a->atom_rows},
        {TJ_KEY(rep_n), TJ_KEY(block_n), b->atom_rows},
        {TJ_KEY(rep_k), TJ_KEY(block_k), block ? block * b->atom_columns : tile->block_k},
    };
    for (int i = 0; i < TJ_COUNT(repeats); i++) {
        const int size = tj_tile_get(tile, repeats[i].size_key), given = tj_tile_get(tile, repeats[i].key);
        const int derived = (int)tj_ceil_div(size, repeats[i].atom);
        if (given != TJ_UNSET && given != derived)
            return tj_refuse(
                refusal, repeats[i].key,
                "a scale atom covers %d of %s's %d, so a stage has %d of them, not %d. Use %d, or leave it out.",
                repeats[i].atom, tj_tile_key_name(repeats[i].size_key), size, derived, given, derived);
        tj_tile_set(tile, repeats[i].key, derived);
    }
    return true;
}

static bool resolve_keys(const tj_problem *problem, const tj_gpu *gpu, tj_tile *tile, tj_refusal *refusal) {
    const tj_family *family = tj_family_of(tile);
    if (!check_operation(problem, tile, refusal)) return false;
    if (family->accepts && !family->accepts(problem, gpu, refusal)) return false;
    for (int key = TJ_FIRST_OPTIONAL_SWITCH; key < TJ_TILE_KEY_COUNT; key++)
        if (!tj_tile_get(tile, key)) tj_tile_set(tile, key, TJ_UNSET);
    if (!check_formats(problem, tile, refusal) || !check_keys(tile, refusal)) return false;
    if (!check_precision(problem, tile, refusal)) return false;
    tile->a_first = TJ_UNSET; /* a hint that no family needs */
    if (!family->resolve(problem, gpu, tile, refusal)) return false;
    return !tj_computes_products(tile->kernel) || derive_repeats(problem, tile, refusal);
}

/* The family of a product that needs one method. */
static int sole_family(const tj_problem *problem, const tj_gpu *gpu) {
    tj_problem plain = *problem;
    plain.batch_invariant = plain.masked = false;
    for (int family = 0; family < TJ_FAMILY_COUNT; family++) {
        if (!families[family]->serves_every_m) continue;
        tj_tile tile = tj_tile_unset();
        tile.kernel = family;
        if (resolve_keys(&plain, gpu, &tile, NULL) && tj_takes_packed_operands(&plain, &tile)) return family;
    }
    return TJ_GENERAL_FAMILY;
}

static bool resolve_in_family(const tj_problem *problem, const tj_gpu *gpu, tj_tile *tile, tj_refusal *refusal) {
    if (tj_is_quantizer(problem) || !tj_needs_one_method(problem)) return resolve_keys(problem, gpu, tile, refusal);
    const int family = sole_family(problem, gpu);
    if (tile->kernel != family)
        return tj_refuse(refusal, TJ_KEY(kernel), "%s allows one family for this problem. Use %s.",
                         tj_one_method_key(problem), tj_family_name(family));
    if (!problem->batch_invariant) return resolve_keys(problem, gpu, tile, refusal);
    if (tile->split == TJ_UNSET) tile->split = tj_invariant_split(problem, gpu);
    return resolve_keys(problem, gpu, tile, refusal) &&
           tj_check_invariant_split(problem, gpu, tile, families[family]->takes_turns, refusal);
}

/* The family whose refusal is most use for a tile that names none. */
static int meant_family(const tj_tile *tile) {
    int meant = TJ_GENERAL_FAMILY;
    for (int family = 0; family < TJ_FAMILY_COUNT; family++)
        if (families[family]->is_meant && families[family]->is_meant(tile)) meant = family;
    return meant;
}

static bool resolve_in_cheapest_family(const tj_problem *problem, const tj_gpu *gpu, tj_tile *tile,
                                       tj_refusal *refusal) {
    /* The choice holds for every M, so that `warm` and a plan agree on it. A tile is made for problems that fill it. */
    tj_problem typical = *problem;
    typical.m = tile->block_m == TJ_UNSET ? 128 : tile->block_m;
    const int meant = tj_needs_one_method(problem) ? sole_family(problem, gpu) : meant_family(tile);
    tj_tile best = tj_tile_unset();
    for (int family = 0; family < TJ_FAMILY_COUNT; family++) {
        tj_tile candidate = *tile;
        candidate.kernel = family;
        if (!resolve_in_family(problem, gpu, &candidate, family == meant ? refusal : NULL)) continue;
        if (!tj_takes_packed_operands(problem, &candidate)) continue;
        if (best.kernel == TJ_UNSET || tj_tile_cost(&typical, gpu, &candidate) < tj_tile_cost(&typical, gpu, &best))
            best = candidate;
    }
    if (best.kernel == TJ_UNSET) return false;
    *tile = best;
    return true;
}

static bool resolve(const tj_problem *problem, const tj_gpu *gpu, tj_tile *tile, tj_refusal *refusal) {
    if (tile->kernel == TJ_UNSET && tj_is_quantizer(problem)) tile->kernel = TJ_QUANTIZER_FAMILY;
    if (tile->kernel == TJ_UNSET) return resolve_in_cheapest_family(problem, gpu, tile, refusal);
    return resolve_in_family(problem, gpu, tile, refusal);
}

bool tj_tile_try(const tj_problem *problem, const tj_gpu *gpu, tj_tile *tile) {
    return resolve(problem, gpu, tile, NULL);
}

tilejit_status tj_tile_resolve(const tj_problem *problem, const tj_gpu *gpu, const tj_tile_origin *origin,
                               tj_tile *tile) {
    tj_refusal refusal;
    tj_refuse(&refusal, TJ_KEY(kernel), "no family can run this tile on packed rows of this K. Name one, such as %s.",
              tj_family_name(TJ_GENERAL_FAMILY));
    if (resolve(problem, gpu, tile, &refusal)) return TILEJIT_OK;
    const char *key = tj_tile_key_name(refusal.key);
    if (!origin) return TJ_INVALID("tile: %s: %s", key, refusal.reason);
    const int line = origin->lines[refusal.key] ? origin->lines[refusal.key] : origin->line;
    return TJ_INVALID("%s:%d: %s: %s", origin->file, line, key, refusal.reason);
}

double tj_tile_cost(const tj_problem *problem, const tj_gpu *gpu, const tj_tile *tile) {
    const tj_problem packed = tj_as_packed(problem);
    return tj_family_of(tile)->cost(&tj_fitted_costs, &packed, gpu, tile);
}

tj_kernel tj_main_kernel(const tj_problem *problem, const tj_gpu *gpu, const tj_tile *tile) {
    return tj_family_of(tile)->kernel(problem, gpu, tile);
}

tj_method tj_method_of(const tj_problem *problem, const tj_tile *tile) {
    return problem->op == TJ_OP_GEMM ? tj_family_of(tile)->method(problem, tile) : (tj_method){0};
}

bool tj_takes_packed_operands(const tj_problem *problem, const tj_tile *tile) {
    if (problem->op != TJ_OP_GEMM || problem->prepare) return true;
    return tj_row_bytes(problem->b, problem->k) % tj_method_of(problem, tile).alignments.b == 0;
}
