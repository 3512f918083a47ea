#include "kernels.h"

#include "runtime/cubin.h"
#include "runtime/select.h"
#include "testing.h"

tj_kernel small_kernel(const tj_gpu *gpu) {
    const tilejit_quantize quantize = {
        .size = sizeof quantize, .from = TILEJIT_BF16, .to = TILEJIT_MXFP4, .min_m = 1, .max_m = 1, .k = 32};
    tj_problem problem;
    tj_selection selection;
    ASSERT_OK(tj_problem_from_quantize(&quantize, TJ_OP_DEQUANTIZE, &problem));
    ASSERT_OK(tj_select(&(tj_selector){.gpu = gpu}, &problem, &selection));
    const tj_recipe recipe = tj_recipe_make(&problem, gpu, &selection.rungs[0].tile);
    tj_selection_free(&selection);
    return recipe.kernels[TJ_ROLE_MAIN];
}

void plant_entry(const char *folder, const tj_kernel *kernel, const tj_cubin *cubin) {
    tj_cache_key key;
    tj_cache *cache = NULL;
    ASSERT_OK(tj_cubin_key(kernel, &key));
    ASSERT_OK(tj_cache_open(folder, &cache));
    ASSERT_OK(tj_cache_store(cache, key, "planted", cubin));
    tj_cache_close(cache);
}
