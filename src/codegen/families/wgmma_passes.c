#include "codegen/families/wgmma_passes.h"

#include "codegen/one_method.h"
#include "codegen/peaks.h"
#include "codegen/product.h"
#include "format/rounding.h"

enum {
    ARRANGE_THREADS = 256,
    ARRANGE_THREAD_BYTES = 16, /* that each of them writes */
    REORDER_THREAD_BYTES = 32,
    ARRANGE_STEP = 128,  /* elements that an arranged row is padded to */
    ROW_THREADS = 128,   /* of the passes that write FP8, in which a block takes a row */
    FP8_ROWS_BLOCK = 32, /* elements to a byte of a tj_fp8_rows' block_scales */
    ROUNDING_WARPS = 8,
    PEAKS_WARPS = 8
};

tj_type tj_wgmma_compute_type(const tj_problem *problem, const tj_tile *tile) {
    const tilejit_format a = tj_product_a(problem);
    if (tj_is_fast_tile(tile) || tj_is_on(tile->reorder)) return TJ_E4M3;
    /* Unless they are arranged, tokens are multiplied as they are stored. */
    if (!tile->arrange) return tj_formats[a].element;
    /* With fewer tokens to a tile, FP8's speed does not pay for its pass over whole rows. */
    if (tj_is_mxfp4(a) && (tile->block_m > 64 || tile->expand) && !tj_needs_one_method(problem)) return TJ_E4M3;
    return tj_decoded_type(a, problem->b);
}

tj_problem tj_wgmma_as_multiplied(const tj_problem *problem, const tj_tile *tile) {
    if (tj_is_fast_tile(tile)) return tj_with_rounded_tokens(problem);
    tj_problem seen = *problem;
    if (!tile->expand) return seen;
    seen.b = tj_find_format(TJ_E4M3, TJ_F32, 1, TJ_WHOLE_ROW);
    seen.b_scales = TILEJIT_SCALES_ROWS;
    seen.prepare = false;
    return seen;
}

/* ---- Their kernels ---- */

static tj_kernel arrange_kernel(const tj_problem *problem, const tj_gpu *gpu, const tj_tile *tile) {
    tj_problem code = {.a = tj_product_a(problem),
                       .scale_rule = problem->scale_rule,
                       .b = problem->b,
                       .a_scales = problem->a_scales,
                       .masked = problem->masked,
                       .prepare = tj_wgmma_as_multiplied(problem, tile).prepare};
    if (tj_wgmma_arrange_quantizes(problem, tile)) {
        code.a = problem->a;
        code.quantize_a = problem->quantize_a;
    }
    if (!tj_wgmma_arranges_in_fp8(problem, tile))
        return tj_kernel_make("arrange", gpu, &code, NULL, (tj_resources){.threads = ARRANGE_THREADS});

    /* Tokens are written in the weights' order, which expanding changes. */
    tj_tile order = tj_tile_unset();
    order.expand = tile->expand;
    tj_kernel kernel = tj_kernel_make("arrange_fp8", gpu, &code, &order, (tj_resources){.threads = ROW_THREADS});
    if (tile->expand) kernel.rewritten_b = TJ_E4M3;
    return kernel;
}

static tj_kernel round_tokens_kernel(const tj_problem *problem, const tj_gpu *gpu, const tj_tile *tile) {
    const tj_problem code = {.a = problem->a,
                             .quantize_a = tj_with_rounded_tokens(problem).quantize_a,
                             .scale_rule = problem->scale_rule,
                             .b = problem->b,
                             .groups = problem->groups > 0,
                             .masked = problem->masked,
                             .prepare = problem->prepare};
    tj_tile order = tj_tile_unset();
    if (tj_is_on(tile->reorder)) order.reorder = true;
    return tj_kernel_make("round_tokens", gpu, &code, &order, (tj_resources){.threads = 32 * ROUNDING_WARPS});
}

static tj_kernel expand_kernel(const tj_problem *problem, const tj_gpu *gpu) {
    const tj_problem code = {
        .a = problem->b, .b = problem->b, .b_scales = problem->b_scales, .prepare = problem->prepare};
    return tj_kernel_make("expand", gpu, &code, NULL, (tj_resources){.threads = ROW_THREADS});
}

void tj_wgmma_passes(const tj_problem *problem, const tj_gpu *gpu, const tj_tile *tile,
                     tj_kernel kernels[TJ_ROLE_COUNT]) {
    if (tj_wgmma_rounds_tokens(problem, tile))
        kernels[TJ_ROLE_PASS_A] = round_tokens_kernel(problem, gpu, tile);
    else if (tj_wgmma_reorders_in_pass(tile))
        kernels[TJ_ROLE_PASS_A] =
            tj_kernel_make("reorder_tokens", gpu, NULL, NULL, (tj_resources){.threads = ARRANGE_THREADS});
    else if (tile->arrange)
        kernels[TJ_ROLE_PASS_A] = arrange_kernel(problem, gpu, tile);
    if (tj_wgmma_finds_peaks(problem, tile))
        kernels[TJ_ROLE_PASS_B] =
            tj_kernel_make("find_peaks", gpu, NULL, NULL, (tj_resources){.threads = 32 * PEAKS_WARPS});
    if (tile->expand) kernels[TJ_ROLE_PASS_B] = expand_kernel(problem, gpu);
}

/* ---- Their workspace ---- */

/* Where the parts of a tj_fp8_rows lie, from its elements at 0. */
typedef struct fp8_rows_layout {
    int64_t units, block_scales, bytes;
} fp8_rows_layout;

static fp8_rows_layout fp8_rows_layout_of(int64_t rows, int64_t k) {
    fp8_rows_layout layout = {.units = tj_round_up(rows * k, TJ_WORKSPACE_ALIGNMENT)};
    layout.block_scales = layout.units + rows * (int64_t)sizeof(float);
    layout.bytes = layout.block_scales + rows * (k / FP8_ROWS_BLOCK);
    return layout;
}

static int64_t arranged_row_bytes(const tj_problem *problem, const tj_tile *tile) {
    return tj_round_up(problem->k, ARRANGE_STEP) * tj_types[tj_wgmma_compute_type(problem, tile)].bits / 8;
}

/* Where the scales of a tj_rounded_tokens lie, from its elements at 0. */
static int64_t rounded_scales_offset(int64_t rows, int64_t k) {
    return tj_round_up(rows * tj_round_up(k, ARRANGE_STEP), TJ_WORKSPACE_ALIGNMENT);
}

static int64_t rounded_scales_to_a_row(const tj_problem *problem) {
    const tj_problem rounded = tj_with_rounded_tokens(problem);
    return tj_scale_columns(tj_product_a(&rounded), problem->k);
}

tj_passes tj_wgmma_pass_bytes(const tj_problem *problem, const tj_tile *tile, tj_passes rows) {
    tj_passes bytes = {0};
    if (tj_wgmma_finds_peaks(problem, tile)) bytes.b = tj_b_matrices(problem) * problem->n;
    if (tj_wgmma_rounds_tokens(problem, tile))
        bytes.a = rounded_scales_offset(rows.a, problem->k) +
                  rows.a * rounded_scales_to_a_row(problem) * (int64_t)sizeof(float);
    else if (tj_wgmma_arranges_in_fp8(problem, tile))
        bytes.a = fp8_rows_layout_of(rows.a, problem->k).bytes;
    else if (tile->arrange)
        bytes.a = rows.a * arranged_row_bytes(problem, tile) + TJ_WORKSPACE_ALIGNMENT;
    if (tile->expand) bytes.b = fp8_rows_layout_of(rows.b, problem->k).bytes;
    return bytes;
}

/* ---- Their launches ---- */

static tj_grid grid_over_a(const tj_product_call *call, int64_t blocks) {
    if (!call->problem->masked) return (tj_grid){.blocks = blocks};
    return (tj_grid){.blocks = tj_min(blocks, tj_masked_blocks(call->sms, &call->kernels[TJ_ROLE_PASS_A]))};
}

/* By arrange.cu or reorder_tokens.cu, which leave scales of more than a byte where they are. */
static tilejit_status arrange(tj_product_call *call) {
    tj_product *product = &call->product;
    const int64_t row_bytes = arranged_row_bytes(call->problem, call->tile), matrix_bytes = product->m * row_bytes;
    const int thread_bytes = tj_wgmma_reorders_in_pass(call->tile) ? REORDER_THREAD_BYTES : ARRANGE_THREAD_BYTES;
    const int64_t blocks = tj_ceil_div(matrix_bytes / thread_bytes, ARRANGE_THREADS);
    unsigned blocks_per_matrix = (unsigned)blocks;
    TJ_TRY(call->launch(call, TJ_ROLE_PASS_A, grid_over_a(call, blocks * call->problem->batch),
                        (void *[]){product, &call->pass_a, &blocks_per_matrix}));
    if (product->computed_global) product->a_global = product->computed_global;
    product->a.elements = call->pass_a;
    product->a.row_stride = row_bytes;
    product->a.matrix_stride = matrix_bytes;
    return TILEJIT_OK;
}

static tj_operand packed_fp8_operand(const unsigned char *elements, const float *scales, int64_t rows,
                                     int64_t row_bytes, int64_t scales_to_a_row) {
    const int64_t scale_bytes = scales_to_a_row * (int64_t)sizeof *scales;
    return (tj_operand){.elements = elements,
                        .scales = (const unsigned char *)scales,
                        .row_stride = row_bytes,
                        .matrix_stride = rows * row_bytes,
                        .scale_row_stride = scale_bytes,
                        .scale_matrix_stride = rows * scale_bytes};
}

/* Copies an operand of `rows` to a matrix to `workspace` as E4M3, and points `operand` and `block_scales` at the copy.
 */
static tilejit_status rewrite_in_fp8(tj_product_call *call, tj_role role, void *workspace, int64_t rows,
                                     tj_operand *operand, const unsigned char **block_scales) {
    const int64_t all_rows = rows * call->problem->batch, k = call->problem->k;
    const fp8_rows_layout layout = fp8_rows_layout_of(all_rows, k);
    unsigned char *memory = workspace;
    tj_fp8_rows copy = {memory, (float *)(memory + layout.units), memory + layout.block_scales};
    TJ_TRY(call->launch(call, role, (tj_grid){.blocks = all_rows}, (void *[]){&call->product, &copy}));
    *operand = packed_fp8_operand(memory, copy.units, rows, k, 1);
    *block_scales = copy.block_scales;
    return TILEJIT_OK;
}

/* As few as can hold a row, so that many rows are in flight; or more, while there are too few rows to fill the GPU. */
static int warps_to_a_row(const tj_product_call *call, int64_t rows, int64_t pieces) {
    const int64_t enough_warps = (int64_t)call->sms * 2 * ROUNDING_WARPS;
    int64_t warps = 1;
    while (warps < ROUNDING_WARPS && 32 * warps * TJ_HELD_PIECES < pieces) warps *= 2;
    while (warps < ROUNDING_WARPS && 32 * warps < pieces && rows * warps < enough_warps) warps *= 2;
    return (int)warps;
}

static tilejit_status round_tokens(tj_product_call *call) {
    tj_product *product = &call->product;
    const int64_t rows = product->m * call->problem->batch, row_bytes = tj_round_up(product->k, ARRANGE_STEP);
    if (rows > TJ_MAX_DIMENSION) return TJ_INVALID("m: for a tile that quantizes a, m · batch must be below 2^31");
    const int team_warps = warps_to_a_row(call, rows, row_bytes / TJ_PIECE);
    tj_rounded_tokens rounded = {.elements = call->pass_a,
                                 .scales = (float *)(call->pass_a + rounded_scales_offset(rows, product->k)),
                                 .rows = (unsigned)rows,
                                 .pieces = (unsigned)(row_bytes / TJ_PIECE),
                                 .team_warps = (unsigned)team_warps,
                                 .last_source = call->pass_sources.last,
                                 .sources = call->pass_sources.rows};
    const tj_grid grid = grid_over_a(call, tj_ceil_div(rows * team_warps, ROUNDING_WARPS));
    TJ_TRY(call->launch(call, TJ_ROLE_PASS_A, grid, (void *[]){product, &rounded}));
    product->a = packed_fp8_operand(rounded.elements, rounded.scales, product->m, row_bytes,
                                    rounded_scales_to_a_row(call->problem));
    return TILEJIT_OK;
}

static tilejit_status find_peaks(tj_product_call *call) {
    tj_product *product = &call->product;
    tj_peaks_parameters parameters = tj_peaks_parameters_of(call->problem, &product->b, call->pass_b);
    const tj_grid grid = {.blocks = tj_ceil_div((int64_t)product->matrices * product->n, PEAKS_WARPS)};
    TJ_TRY(call->launch(call, TJ_ROLE_PASS_B, grid, (void *[]){&parameters}));
    product->b_peaks = call->pass_b;
    product->settled = false;
    return TILEJIT_OK;
}

tilejit_status tj_wgmma_launch_passes(tj_product_call *call) {
    tj_product *product = &call->product;
    if (tj_wgmma_finds_peaks(call->problem, call->tile)) TJ_TRY(find_peaks(call));
    if (tj_wgmma_rounds_tokens(call->problem, call->tile))
        TJ_TRY(round_tokens(call));
    else if (tj_wgmma_arranges_in_fp8(call->problem, call->tile))
        TJ_TRY(rewrite_in_fp8(call, TJ_ROLE_PASS_A, call->pass_a, product->m, &product->a, &product->a_block_scales));
    else if (call->tile->arrange)
        TJ_TRY(arrange(call));
    if (call->tile->expand) {
        TJ_TRY(rewrite_in_fp8(call, TJ_ROLE_PASS_B, call->pass_b, product->n, &product->b, &product->b_block_scales));
        product->settled = false;
    }
    return TILEJIT_OK;
}
