#include "product_draw.h"

#include "format/rounding.h"
#include "support/numbers.h"
#include "tables.h"
#include "testing.h"

#include <stdlib.h>
#include <string.h>

/* These keep a call's data and its reference to a fraction of a second. */
enum { MOST_PRODUCTS = 1 << 27, MOST_ELEMENTS = 1 << 24, MOST_OUTPUTS = 1 << 20, MOST_K = 16384 };

/* The emulator asks for less. */
static int64_t most_products(void) { return tj_max(setting_or("TILEJIT_TEST_BUDGET", MOST_PRODUCTS), 1 << 20); }
static int64_t most_elements(void) { return tj_min(most_products(), MOST_ELEMENTS); }

enum { TILES_TO_A_PROBLEM = 1000000 };

void draw_group_keys(tj_random *random, tj_problem *problem) {
    static const int sizes[] = {32, 64, 96, 128, 160, 256};
    problem->group_size = sizes[draw_int(random, 0, TJ_COUNT(sizes) - 1)];
    problem->b_scale_type = (tilejit_format)draw_int(random, TILEJIT_BF16, TILEJIT_F16);
    problem->zeros = problem->op != TJ_OP_QUANTIZE && one_in(random, 2);
    problem->k = tj_round_up(problem->k, problem->group_size);
}

int64_t k_multiple_of(const tj_problem *problem) {
    return tj_max(problem->group_size, tj_max(tj_k_multiple(problem->b), tj_k_multiple(tj_product_a(problem))));
}

static tilejit_scale_layout draw_scale_layout(tj_random *random, tilejit_format format) {
    return (tilejit_scale_layout)draw_int(random, 0, tj_has_byte_scales(format) ? TJ_SCALE_LAYOUT_COUNT - 1 : 0);
}

tj_problem draw_problem(tj_random *random, int pair) {
    tj_problem problem = {.a = tj_pair_at(pair).a, .b = tj_pair_at(pair).b, .m = 256, .n = 256, .k = 1024};
    problem.out = (tilejit_format)draw_int(random, TILEJIT_BF16, TILEJIT_F32);
    if (tj_is_quantized(problem.a) && one_in(random, 3)) {
        problem.quantize_a = problem.a;
        problem.a = (tilejit_format)draw_int(random, TILEJIT_BF16, TILEJIT_F16);
        problem.scale_rule = rule_or_default(problem.quantize_a, draw_int(random, 0, TJ_SCALE_RULE_COUNT - 1));
    }
    if (one_in(random, 4)) problem.groups = 4;
    if (!problem.groups) problem.a_scales = draw_scale_layout(random, problem.a);
    if (!one_in(random, 4)) problem.b_scales = draw_scale_layout(random, problem.b);
    if (tj_has_group_size(problem.b)) draw_group_keys(random, &problem);
    if (tj_has_weight_layouts(problem.b) && one_in(random, 3))
        problem.b_layout = (tilejit_weight_layout)draw_int(random, 1, TJ_WEIGHT_LAYOUT_COUNT - 1);
    if (one_in(random, 3)) problem.epilogue = (tilejit_epilogue)draw_int(random, 1, TJ_EPILOGUE_COUNT - 1);
    problem.prepare = one_in(random, 3);
    problem.residual = one_in(random, 4);
    if (tj_problem_normalize(&problem) != TILEJIT_OK) abort();
    return problem;
}

/* Each key is a power of two or a multiple of its step, or is left out. */
static tj_tile draw_tile(tj_random *random, tj_family_id family) {
    static const struct {
        int key, least, most, step, left_out_of_8;
    } keys[] = {
        {TJ_KEY(block_m), 1, 256, 8, 0}, {TJ_KEY(block_n), 1, 256, 16, 0},   {TJ_KEY(block_k), 64, 4096, 128, 0},
        {TJ_KEY(stages), 1, 8, 1, 1},    {TJ_KEY(warps), 1, 16, 1, 0},       {TJ_KEY(split), 1, 8, 1, 4},
        {TJ_KEY(resident), 1, 3, 1, 4},  {TJ_KEY(arrange), 0, 1, 1, 4},      {TJ_KEY(staged), 0, 1, 1, 4},
        {TJ_KEY(warps_n), 1, 8, 1, 4},   {TJ_KEY(decode_k), 32, 128, 32, 4}, {TJ_KEY(expand), 0, 1, 1, 2},
        {TJ_KEY(stream_k), 0, 1, 1, 1},  {TJ_KEY(reorder), 0, 1, 1, 1},      {TJ_KEY(gather), 0, 1, 1, 1},
        {TJ_KEY(shrink), 0, 1, 1, 1},
    };
    tj_tile tile = tj_tile_unset();
    tile.kernel = (int)family;
    for (int i = 0; i < TJ_COUNT(keys); ++i) {
        if (draw_int(random, 0, 7) < keys[i].left_out_of_8) continue;
        int value =
            keys[i].step * draw_int(random, (int)tj_ceil_div(keys[i].least, keys[i].step), keys[i].most / keys[i].step);
        if (keys[i].least && one_in(random, 2))
            value = keys[i].least << draw_int(random, 0, (int)log2((double)keys[i].most / keys[i].least));
        tj_tile_set(&tile, keys[i].key, value);
    }
    return tile;
}

/* A gemv tile's side of 1 is the vector. */
static void fit_vector(const tj_tile *tile, tj_problem *problem) {
    if (tile->kernel != TJ_GEMV) return;
    if (tile->block_m == 1)
        problem->m_first = problem->m = 1;
    else
        problem->n = 1;
}

/* By whether its default tile runs a single row. */
static bool family_takes(const tj_gpu *gpu, tj_family_id family, tj_problem problem) {
    tj_tile tile = tj_tile_unset();
    tile.kernel = (int)family;
    problem.m_first = problem.m = 1;
    return tj_tile_try(&problem, gpu, &tile);
}

int pair_index(tilejit_format a, tilejit_format b) {
    for (int pair = 0; pair < tj_pair_count(); ++pair)
        if (tj_pair_at(pair).a == a && tj_pair_at(pair).b == b) return pair;
    abort();
}

pair_list pairs_of_family(const tj_gpu *gpu, tj_family_id family, bool (*test)(tilejit_format a, tilejit_format b)) {
    pair_list list = {.count = 0};
    for (int pair = 0; pair < tj_pair_count(); ++pair) {
        tj_problem problem = {.a = tj_pair_at(pair).a, .b = tj_pair_at(pair).b, .m = 1, .n = 256, .k = 1024};
        if (tj_problem_normalize(&problem) != TILEJIT_OK) abort();
        if ((!test || test(problem.a, problem.b)) && family_takes(gpu, family, problem)) list.at[list.count++] = pair;
    }
    if (!list.count) abort();
    return list;
}

void draw_legal_tile(tj_random *random, const tj_gpu *gpu, tj_family_id family, int pair, tj_problem *problem,
                     tj_tile *tile) {
    for (;;) {
        const tj_problem drawn = draw_problem(random, pair);
        if (!family_takes(gpu, family, drawn)) continue;
        for (int tiles = 0; tiles < TILES_TO_A_PROBLEM; ++tiles) {
            *problem = drawn;
            *tile = draw_tile(random, family);
            fit_vector(tile, problem);
            if (tj_tile_try(problem, gpu, tile) && tj_problem_normalize(problem) == TILEJIT_OK) return;
        }
    }
}

tj_tile draw_tile_for(tj_random *random, const tj_gpu *gpu, const tj_problem *problem) {
    for (;;) {
        tj_tile tile = draw_tile(random, (tj_family_id)draw_int(random, 0, TJ_FAMILY_COUNT - 1));
        tile.fast = tj_is_fast(problem) && one_in(random, 2);
        if (tj_tile_try(problem, gpu, &tile)) return tile;
    }
}

void draw_fast_tile(tj_random *random, const tj_gpu *gpu, int pair, bool prepare, tj_problem *problem, tj_tile *tile) {
    do {
        *problem = draw_problem(random, pair);
        problem->precision = TILEJIT_PRECISION_FAST;
        if (!tj_is_fast(problem)) abort();
        *tile = tj_tile_unset();
        tile->kernel = TJ_WGMMA;
        tile->fast = true;
    } while (problem->prepare != prepare || !tj_tile_try(problem, gpu, tile));
    do {
        *tile = draw_tile(random, TJ_WGMMA);
        tile->fast = true;
    } while (!tj_tile_try(problem, gpu, tile));
}

static int64_t ragged(tj_random *random, int64_t block, int least_blocks, int most_blocks) {
    return block * draw_int(random, least_blocks, most_blocks) - tj_random_between(random, 0, block - 1);
}

static void draw_sizes(tj_random *random, const tj_gpu *gpu, const tj_tile *tile, shape_kind shape,
                       tj_problem *problem) {
    static const int group_counts[] = {1, 2, 3, 5, 8, 33, 100, TJ_MAX_GROUPS};
    const int split = (int)tj_max(tile->split, 1), laps = tile->stages * split;
    int64_t matrices = one_in(random, 3) ? draw_int(random, 2, 3) : 1;
    if (tj_is_routed(problem)) matrices = group_counts[draw_int(random, 0, TJ_COUNT(group_counts) - 1)];
    problem->m = ragged(random, tile->block_m, 1, problem->groups ? 6 : 3);
    problem->n = ragged(random, tile->block_n, 1, 3);
    problem->k = ragged(random, tile->block_k, 1, laps + 2);
    if (shape == SHAPE_WHOLE_TILES) {
        matrices = tj_is_routed(problem) ? 2 : 1;
        problem->m = 2 * (int64_t)tile->block_m;
        problem->n = 2 * (int64_t)tile->block_n;
        problem->k = 2 * (int64_t)tile->block_k * split;
    }
    if (shape == SHAPE_LONG_K) problem->k = ragged(random, tile->block_k, 2 * laps + 1, 3 * laps + 2);
    if (shape == SHAPE_SHORT_K)
        problem->k = tj_random_between(random, 1, (int64_t)tile->block_k * draw_int(random, 1, split));
    if (shape == SHAPE_TINY) {
        problem->m = draw_int(random, 1, 3);
        problem->n = draw_int(random, 1, 20);
    }
    if (shape == SHAPE_MANY_TILES) {
        const int tiles = gpu->sms * (int)tj_max(tile->resident, 1) * draw_int(random, 11, 25) / 10;
        problem->k = ragged(random, tj_min(tile->block_k, 256), 1, 3);
        matrices = tj_min(matrices, 8);
        const int side = one_in(random, 2) ? 2 : (int)sqrt(tiles), other = (int)tj_ceil_div(tiles, side * matrices);
        const bool wide = tile->kernel == TJ_GEMV ? tile->block_m == 1 : !one_in(random, 3);
        problem->m =
            ragged(random, tile->block_m, wide ? side : other, wide ? side : other) * (problem->groups ? matrices : 1);
        problem->n = ragged(random, tile->block_n, wide ? other : side, wide ? other : side);
    }
    *(problem->groups ? &problem->groups : &problem->batch) = matrices;
}

/* Rounds the sizes up to what the formats, layouts and family take. */
static void round_sizes(const tj_tile *tile, tj_problem *problem) {
    const tj_weight_layout *layout = &tj_weight_layouts[tj_weights_of(problem).b_layout];
    /* K also decides the one family of a masked product. */
    const bool needs_pieces = tile->kernel == TJ_DIRECT || tile->kernel == TJ_GEMV || problem->masked;
    const int64_t piece = needs_pieces ? TJ_PIECE : 1;
    const int64_t k_multiple = tj_max(piece, layout->byte_multiple) * 8 / tj_element_bits(problem->b);
    problem->k = tj_round_up(tj_min(problem->k, MOST_K), tj_max(k_multiple, k_multiple_of(problem)));
    if (tj_is_on(tile->gather)) problem->k = tj_round_up(problem->k, TJ_PIECE);
    problem->n = tj_round_up(problem->n, tj_max(layout->row_multiple, tj_columns_per_output(problem->epilogue)));
    const bool folds = tile->kernel == TJ_WGMMA && tj_has_f32_block_scales(tj_product_a(problem)) &&
                       (tj_is_on(tile->swap) || tj_formats[problem->b].scale_rows >= tile->block_n);
    if (folds && tj_epilogues[problem->epilogue].gating == TILEJIT_GATED_HALVES)
        problem->n = tj_round_up(problem->n, tile->block_n);
    problem->m_first = problem->m;
    fit_vector(tile, problem);
}

static bool is_affordable(const tj_problem *problem, int64_t allowance) {
    const int64_t rows = problem->batch * problem->m;
    return rows * problem->n * problem->k <= most_products() * allowance &&
           rows * problem->n <= MOST_OUTPUTS * allowance &&
           (rows + tj_b_matrices(problem) * problem->n) * problem->k <= most_elements();
}

/* Gives up first what the shape is not about. */
static void shrink(const tj_tile *tile, shape_kind shape, tj_problem *problem) {
    if (shape != SHAPE_MANY_TILES && tj_b_matrices(problem) > 1 &&
        problem->n * problem->k * tj_b_matrices(problem) > most_elements() / 2) {
        int64_t *matrices = problem->groups ? &problem->groups : &problem->batch;
        *matrices = (*matrices + 1) / 2;
    } else if (shape == SHAPE_MANY_TILES && problem->k > 2 * (int64_t)tile->block_k / 3 &&
               problem->k > tj_max(160, k_multiple_of(problem))) {
        problem->k = problem->k * 2 / 3;
    } else if (problem->m > 1 && (problem->m > problem->n / 4 || shape == SHAPE_MANY_TILES)) {
        /* Fewer rows make fewer tiles, so columns make up for them. */
        if (shape == SHAPE_MANY_TILES && problem->m > tile->block_m &&
            problem->n * problem->k * tj_b_matrices(problem) < most_elements() / 2)
            problem->n = problem->n * 3 / 2;
        problem->m = problem->m * 2 / 3;
    } else {
        problem->n = problem->n * 2 / 3;
    }
}

product_spec draw_conditions(tj_random *random, const tj_problem *problem, bool any_alignment) {
    static const values_kind values[] = {VALUES_TYPICAL, VALUES_TYPICAL, VALUES_EXTREME, VALUES_EXTREME,
                                         VALUES_WITH_NAN};
    product_spec spec = {.problem = *problem, .seed = tj_random_bits(random)};
    spec.values = values[draw_int(random, 0, TJ_COUNT(values) - 1)];
    spec.routing = one_in(random, 4) ? ROUTING_UNIFORM : (routing_kind)draw_int(random, 0, ROUTING_KINDS - 1);
    spec.element_alignment = any_alignment && one_in(random, 2) ? 1 << draw_int(random, 0, 3) : 16;
    spec.scale_alignment = one_in(random, 2) ? 1 << draw_int(random, 0, 2) : 16;
    spec.out_alignment = one_in(random, 2) ? 1 : 16;
    return spec;
}

product_spec draw_call(tj_random *random, const tj_gpu *gpu, const tj_problem *problem, const tj_tile *tile,
                       shape_kind shape, bool any_alignment) {
    tj_problem sized = *problem;
    draw_sizes(random, gpu, tile, shape, &sized);
    round_sizes(tile, &sized);
    while (!is_affordable(&sized, shape == SHAPE_MANY_TILES ? 2 : 1)) {
        const tj_problem before = sized;
        shrink(tile, shape, &sized);
        round_sizes(tile, &sized);
        /* Rounding may undo the step. */
        if (memcmp(&before, &sized, sizeof sized) == 0) sized.k /= 2;
        round_sizes(tile, &sized);
        if (memcmp(&before, &sized, sizeof sized) == 0) {
            sized.m_first = sized.m = (sized.m + 1) / 2;
            sized.batch = (sized.batch + 1) / 2;
        }
    }

    product_spec spec = draw_conditions(random, &sized, any_alignment);
    if (shape == SHAPE_WHOLE_TILES)
        spec = (product_spec){sized, spec.seed, VALUES_TYPICAL, ROUTING_UNIFORM, 16, 16, 16, 0};
    const tj_alignments needed = tj_method_of(problem, tile).alignments;
    spec.scale_alignment = (int)tj_max(spec.scale_alignment, tj_max(needed.a_scale, needed.b_scale));
    return spec;
}

product_spec draw_full_tile(tj_random *random, const tj_problem *problem, const tj_tile *tile) {
    tj_problem sized = *problem;
    sized.m = tile->block_m;
    sized.n = tile->block_n;
    sized.k = tile->block_k * tj_max(tile->split, 1);
    sized.batch = 1;
    round_sizes(tile, &sized);
    return (product_spec){sized, tj_random_bits(random), VALUES_TYPICAL, ROUTING_ONE_GROUP, 16, 16, 16, 0};
}
