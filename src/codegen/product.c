#include "codegen/product.h"

tj_kernel tj_product_kernel(const tj_problem *problem, const tj_gpu *gpu, const tj_tile *tile, tj_method method,
                            tj_resources resources) {
    tj_problem code = {.op = TJ_OP_GEMM,
                       .a = tj_product_a(problem),
                       .b = problem->b,
                       .out = problem->out,
                       .b_scale_type = problem->b_scale_type,
                       /* One kernel serves every K whose rows are one group. */
                       .group_size = problem->group_size == problem->k ? 0 : problem->group_size,
                       .zeros = problem->zeros,
                       .a_scales = problem->a_scales,
                       .b_scales = problem->b_scales,
                       .b_layout = problem->b_layout,
                       .epilogue = problem->epilogue,
                       .groups = tj_is_routed(problem),
                       .masked = problem->masked,
                       .residual = problem->residual,
                       /* Weights with row scales are prepared as they were stored, with another stride. */
                       .prepare = problem->prepare && tj_has_block_scales(problem->b)};
    if (method.quantizing == TJ_QUANTIZED_BY_MAIN) {
        code.a = problem->a;
        code.quantize_a = problem->quantize_a;
        code.scale_rule = problem->scale_rule;
    }
    tj_tile shape = *tile;
    shape.split = shape.rep_m = shape.rep_n = shape.rep_k = TJ_UNSET;
    tj_kernel kernel = tj_kernel_make(tj_family_name(tile->kernel), gpu, &code, &shape, resources);
    kernel.compute = method.compute;
    return kernel;
}

tilejit_status tj_launch_tiles(tj_product_call *call) {
    return call->launch(call, TJ_ROLE_MAIN, tj_grid_of_tiles(call), (void *[]){&call->product});
}
