/* Which tiles the families of products take, what they say of the others, and that each key reaches the kernel. */
#include "problems.h"

#include "codegen/recipe.h"
#include "codegen/source.h"
#include "codegen/space.h"

#include <ctype.h>
#include <glob.h>

#define WEIGHT_ONLY "a=bf16 b=nvfp4 m=64 n=4096 k=4096"
#define VECTOR "a=nvfp4 b=nvfp4 m=1 n=4096 k=4096"

static const tj_gpu *gpu_named(const char *name) {
    const tj_gpu *gpu = NULL;
    ASSERT_OK(tj_gpu_by_name(name, &gpu));
    return gpu;
}

static tilejit_status resolve(const char *words, const char *gpu, const char *text, tj_tile *tile) {
    const tj_problem problem = problem_of(words);
    tj_tile_origin origin;
    ASSERT_OK(tj_tile_parse("tile.yaml", text, strlen(text), tile, &origin));
    return tj_tile_resolve(&problem, gpu_named(gpu), &origin, tile);
}

static tj_tile resolved(const char *words, const char *text) {
    tj_tile tile;
    ASSERT_OK(resolve(words, "h100", text, &tile));
    return tile;
}

START_TEST(a_refusal_has_file_line_key_and_a_remedy_that_works) {
    /* `mended` follows the remedy. */
    static const struct {
        const char *words, *gpu, *tile, *place, *remedy, *mended;
    } cases[] = {
        {WEIGHT_ONLY, "h100", "warps: 4\nkernel: gemv", ":2: kernel: ", "Use direct", "{kernel: direct, warps: 4}"},
        {VECTOR, "h100", "kernel: gemv\nBLOCK_K: 512", ":2: BLOCK_K: ", "multiple of 1024",
         "{kernel: gemv, BLOCK_K: 1024}"},
        {VECTOR, "h100", "kernel: gemv\nBLOCK_N: 4\nBLOCK_M: 4", ":3: BLOCK_M: ", "Use BLOCK_M: 1",
         "{kernel: gemv, BLOCK_N: 4, BLOCK_M: 1}"},
        {VECTOR, "h100", "kernel: gemv\n\nsplit: 2", ":3: split: ", "Leave it out", "{kernel: gemv}"},
        {WEIGHT_ONLY, "h100", "kernel: direct\nBLOCK_M: 12", ":2: BLOCK_M: ", "power of two",
         "{kernel: direct, BLOCK_M: 8}"},
        {WEIGHT_ONLY, "a100", "kernel: direct\nsplit: 2", ":2: split: ", "Use 1", "{kernel: direct, split: 1}"},
        {"a=bf16 b=nvfp4 m=8 n=64 k=48", "h100", "kernel: direct", ":1: kernel: ", "Use mma", "{kernel: mma}"},
        {WEIGHT_ONLY, "h100", "kernel: mma\nBLOCK_N: 24", ":2: BLOCK_N: ", "multiple of 16",
         "{kernel: mma, BLOCK_N: 32}"},
        {WEIGHT_ONLY, "h100", "kernel: mma\nwarps_n: 3", ":2: warps_n: ", "Leave warps_n out", "{kernel: mma}"},
        {WEIGHT_ONLY, "l40s", "kernel: mma\nBLOCK_M: 64\nBLOCK_N: 64\nBLOCK_K: 256\nstages: 8",
         ":5: stages: ", "Use 2 or fewer", "{kernel: mma, BLOCK_M: 64, BLOCK_N: 64, BLOCK_K: 256, stages: 2}"},
        {WEIGHT_ONLY, "h100", "kernel: mma\narrange: true", ":2: arrange: ", "Leave it out", "{kernel: mma}"},
        {WEIGHT_ONLY, "b200", "# Hopper\nkernel: wgmma", ":2: kernel: ", "Use mma", "{kernel: mma}"},
        {WEIGHT_ONLY " b_layout=kn", "h100", "kernel: wgmma", ":1: kernel: ", "Use mma", "{kernel: mma}"},
        {WEIGHT_ONLY, "h100", "kernel: wgmma\nstages: 1", ":2: stages: ", "2 or more", "{kernel: wgmma, stages: 2}"},
        {WEIGHT_ONLY, "h100", "kernel: wgmma\nresident: 2\nBLOCK_M: 200\nBLOCK_N: 64\ndecode_k: 32", ":2: resident: ",
         "about 130 registers", "{kernel: wgmma, resident: 2, BLOCK_M: 192, BLOCK_N: 64, decode_k: 32}"},
        {"a=nvfp4 b=nvfp4 m=64 n=4096 k=4096", "h100", "kernel: wgmma\narrange: false", ":2: arrange: ", "Use true",
         "{kernel: wgmma, arrange: true}"},
        {WEIGHT_ONLY, "h100", "kernel: wgmma\nexpand: true", ":2: expand: ", "Use false",
         "{kernel: wgmma, expand: false}"},
        {"a=fp8-row b=mxfp4 groups=4 m=64 n=4096 k=4096", "h100", "kernel: wgmma\nexpand: true",
         ":2: expand: ", "Use false", "{kernel: wgmma, expand: false}"},
        {WEIGHT_ONLY, "h100", "kernel: wgmma\nsplit: 2\nstream_k: true", ":3: stream_k: ", "Use false",
         "{kernel: wgmma, split: 2, stream_k: false}"},
        {"a=fp8-row b=mxfp4 m=8 n=4096 k=4096", "h100", "kernel: wgmma\nreorder: true", ":2: reorder: ", "Use false",
         "{kernel: wgmma, reorder: false}"},
        {WEIGHT_ONLY, "h100", "kernel: wgmma\ngather: true", ":2: gather: ", "Use false",
         "{kernel: wgmma, gather: false}"},
        {"a=bf16 quantize_a=fp8-tensor b=fp8-tensor groups=4 m=64 n=4096 k=4096", "h100", "kernel: wgmma\ngather: true",
         ":2: gather: ", "Use false", "{kernel: wgmma, gather: false}"},
        {WEIGHT_ONLY, "h100", "kernel: wgmma\nshrink: true", ":2: shrink: ", "Use false",
         "{kernel: wgmma, shrink: false}"},
        {WEIGHT_ONLY, "h100", "kernel: wgmma\nswap: true", ":2: swap: ", "Use false", "{kernel: wgmma, swap: false}"},
        {"a=fp8-group b=fp8-block m=512 n=4096 k=4096", "h100", "kernel: wgmma\nswap: true\nBLOCK_M: 96",
         ":2: swap: ", "16 for each warp", "{kernel: wgmma, swap: true, BLOCK_M: 128}"},
        {"a=f16 b=mxfp8 m=8 n=4096 k=4096", "h100", "kernel: wgmma", ":1: kernel: ", "Use mma", "{kernel: mma}"},
        {"a=fp8-group b=fp8-block epilogue=swiglu m=8 n=576 k=4096", "h100", "kernel: wgmma\nBLOCK_N: 128",
         ":2: BLOCK_N: ", "must divide N", "{kernel: wgmma, BLOCK_N: 64}"},
        {"a=bf16 b=int4 group_size=32 precision=fast m=512 n=4096 k=4096", "h100", "kernel: wgmma\nfast: true",
         ":2: fast: ", "Use false", "{kernel: wgmma, fast: false}"},
        {WEIGHT_ONLY, "h100", "kernel: direct\nexpand: true", ":2: expand: ", "Leave it out", "{kernel: direct}"},
        {WEIGHT_ONLY " out=f32", "h100", "kernel: wgmma\nstaged: true", ":2: staged: ", "Use false",
         "{kernel: wgmma, staged: false}"},
        {"a=bf16 b=nvfp4 m=8 n=64 k=0", "h100", "kernel: wgmma", ":1: kernel: ", "Use mma", "{kernel: mma}"},
        {"op=quantize a=bf16 to=mxfp4 m=8 k=64", "h100", "kernel: mma", ":1: kernel: ", "Use quantize",
         "{kernel: quantize}"},
        {WEIGHT_ONLY, "h100", "BLOCK_M: 64\nBLOCK_K: 100", ":2: BLOCK_K: ", "multiple of 64",
         "{BLOCK_M: 64, BLOCK_K: 128}"},
    };
    for (int i = 0; i < TJ_COUNT(cases); ++i) {
        tj_tile tile;
        ASSERT_FAILS(resolve(cases[i].words, cases[i].gpu, cases[i].tile, &tile), TILEJIT_ERROR_INVALID,
                     cases[i].remedy);
        const char *message = tilejit_last_error();
        ck_assert_msg(strstr(message, "tile.yaml") == message && strstr(message, cases[i].place) == message + 9,
                      "case %d: %s", i, message);
        ASSERT_OK(resolve(cases[i].words, cases[i].gpu, cases[i].mended, &tile));
    }
}
END_TEST

START_TEST(a_key_that_only_wgmma_has_chooses_it_or_gets_its_refusal) {
    static const char *const tiles[] = {"arrange: true", "staged: true", "decode_k: 32", "expand: false"};
    for (int i = 0; i < TJ_COUNT(tiles); ++i) {
        ck_assert_int_eq(resolved(WEIGHT_ONLY, tiles[i]).kernel, TJ_WGMMA);
        tj_tile tile;
        ASSERT_FAILS(resolve(WEIGHT_ONLY, "a100", tiles[i], &tile), TILEJIT_ERROR_INVALID, "Use mma");
    }
}
END_TEST

START_TEST(any_key_alone_gets_a_family_or_a_refusal) {
    static const char *const problems[] = {WEIGHT_ONLY, VECTOR, "op=quantize a=bf16 to=mxfp4 m=8 k=64"};
    for (int i = 0; i < TJ_COUNT(problems); ++i) {
        const tj_problem problem = problem_of(problems[i]);
        for (int key = TJ_KEY(block_m); key < TJ_TILE_KEY_COUNT; ++key) {
            tj_tile tile = tj_tile_unset();
            tj_tile_set(&tile, key, 1);
            const tilejit_status status = tj_tile_resolve(&problem, gpu_named("h100"), NULL, &tile);
            ck_assert(status == TILEJIT_OK ? tile.kernel != TJ_UNSET : status == TILEJIT_ERROR_INVALID);
        }
    }
}
END_TEST

START_TEST(repeats_are_derived_from_the_layouts_and_checked_when_given) {
    static const struct {
        const char *words;
        int m, n, k;
    } cases[] = {
        {"a=nvfp4 b=nvfp4 scales=128x4 m=1 n=64 k=512", 1, 2, 4},
        {"a=mxfp4 b=mxfp4 m=1 n=64 k=512", 1, 2, 2},
        {"a=mxfp4 b=mxfp4 scales=aiter m=1 n=64 k=512", 2, 6, 1},
        {"a=mxfp4 b=mxfp4 a_scales=aiter m=1 n=64 k=512", 2, 2, 2},
    };
#define TILE "kernel: mma\nBLOCK_M: 64\nBLOCK_N: 192\nBLOCK_K: 256\n"
    for (int i = 0; i < TJ_COUNT(cases); ++i) {
        const tj_tile tile = resolved(cases[i].words, TILE);
        ck_assert_msg(tile.rep_m == cases[i].m && tile.rep_n == cases[i].n && tile.rep_k == cases[i].k,
                      "%s: %d, %d, %d", cases[i].words, tile.rep_m, tile.rep_n, tile.rep_k);
    }
    tj_tile tile;
    ASSERT_OK(resolve(cases[0].words, "h100", TILE "rep_m: 1\nrep_n: 2\nrep_k: 4", &tile));
    ASSERT_FAILS(resolve(cases[0].words, "h100", TILE "rep_m: 2", &tile), TILEJIT_ERROR_INVALID, ":5: rep_m: ");
    ASSERT_FAILS(resolve(cases[0].words, "h100", TILE "rep_n: 1", &tile), TILEJIT_ERROR_INVALID, ":5: rep_n: ");
    ASSERT_FAILS(resolve(cases[0].words, "h100", TILE "rep_k: 2", &tile), TILEJIT_ERROR_INVALID, "Use 4, or leave");
#undef TILE
}
END_TEST

/* Whether the templates' text, which follows the generated header, uses the key's constant. */
static bool templates_read(const tj_kernel *kernel, int key) {
    char constant[16] = "";
    for (int i = 0; tj_tile_key_name(key)[i]; ++i) constant[i] = (char)toupper(tj_tile_key_name(key)[i]);
    tj_buffer source = {0};
    ASSERT_OK(tj_kernel_source(kernel, &source));
    bool found = false;
    for (const char *at = strstr(source.data, "#line"); !found && (at = strstr(at + 1, constant));)
        found = !isalnum(at[-1]) && at[-1] != '_' && !isalnum(at[strlen(constant)]) && at[strlen(constant)] != '_';
    tj_buffer_free(&source);
    return found;
}

static bool same_source(const tj_kernel *first, const tj_kernel *second) {
    tj_buffer sources[2] = {0};
    ASSERT_OK(tj_kernel_source(first, &sources[0]));
    ASSERT_OK(tj_kernel_source(second, &sources[1]));
    /* The first line only describes the kernel. */
    const bool same = strcmp(strchr(sources[0].data, '\n'), strchr(sources[1].data, '\n')) == 0;
    tj_buffer_free(&sources[0]);
    tj_buffer_free(&sources[1]);
    return same;
}

/* A legal tile that differs in this key, and in no other but those that are derived. */
static bool vary(const tj_problem *problem, const tj_gpu *gpu, const tj_tile *tile, int key, tj_tile *varied) {
    const int value = tj_tile_get(tile, key);
    const bool is_switch = key == TJ_KEY(arrange) || key == TJ_KEY(staged) || key == TJ_KEY(expand);
    const int others[] = {is_switch ? !value : 2 * value, is_switch ? !value : (value + 1) / 2};
    for (int i = 0; i < TJ_COUNT(others); ++i) {
        *varied = *tile;
        varied->rep_m = varied->rep_n = varied->rep_k = TJ_UNSET;
        tj_tile_set(varied, key, others[i]);
        if (others[i] != value && tj_tile_try(problem, gpu, varied)) return true;
    }
    return false;
}

START_TEST(every_key_of_a_family_shapes_its_kernel_but_split_which_shapes_the_launch) {
    static const struct {
        const char *words, *tile;
    } cases[] = {
        {"a=nvfp4 b=nvfp4 m=1 n=1 k=4096", "{kernel: gemv, BLOCK_M: 1, BLOCK_N: 4, BLOCK_K: 2048, warps: 4}"},
        {"a=nvfp4 b=nvfp4 m=64 n=1 k=4096", "{kernel: gemv, BLOCK_M: 4, BLOCK_N: 1, BLOCK_K: 2048, warps: 4}"},
        {WEIGHT_ONLY, "{kernel: direct, BLOCK_M: 8, BLOCK_N: 32, BLOCK_K: 2048, warps: 4, warps_n: 1, stages: 2}"},
        {WEIGHT_ONLY, "{kernel: mma, BLOCK_M: 64, BLOCK_N: 64, stages: 2, warps: 4}"},
        {WEIGHT_ONLY, "{kernel: wgmma, BLOCK_M: 16, BLOCK_N: 128, BLOCK_K: 256, stages: 3, warps: 8, decode_k: 32}"},
        {"a=fp8-row b=mxfp4 m=64 n=4096 k=4096", "{kernel: wgmma, stages: 3}"},
    };
    const tj_gpu *gpu = gpu_named("h100");
    unsigned used[TJ_FAMILY_COUNT] = {0}, varied_keys[TJ_FAMILY_COUNT] = {0};
    for (int i = 0; i < TJ_COUNT(cases); ++i) {
        const tj_problem problem = problem_of(cases[i].words);
        const tj_tile tile = resolved(cases[i].words, cases[i].tile);
        const tj_kernel kernel = tj_main_kernel(&problem, gpu, &tile);
        for (int key = TJ_KEY(block_m); key < TJ_TILE_KEY_COUNT; ++key) {
            if (tj_tile_get(&tile, key) == TJ_UNSET || (key >= TJ_KEY(rep_m) && key <= TJ_KEY(rep_k))) continue;
            used[tile.kernel] |= 1U << key;
            tj_tile varied;
            if (!vary(&problem, gpu, &tile, key, &varied)) continue;
            varied_keys[tile.kernel] |= 1U << key;
            const tj_kernel other = tj_main_kernel(&problem, gpu, &varied);
            const bool shapes = !same_source(&kernel, &other) && templates_read(&kernel, key);
            ck_assert_msg(shapes == (key != TJ_KEY(split)), "%s: %s", cases[i].tile, tj_tile_key_name(key));
        }
    }
    for (int family = 0; family < TJ_FAMILY_COUNT; ++family)
        if (tj_computes_products((tj_family_id)family))
            ck_assert_msg(used[family] && used[family] == varied_keys[family], "%s: keys 0x%x had no other legal value",
                          tj_family_name(family), used[family] ^ varied_keys[family]);
}
END_TEST

START_TEST(the_generated_header_spells_formats_by_their_properties_and_leaves_out_repeats) {
    const char *words = "a=fp8-row b=mxfp4 m=64 n=64 k=256";
    const tj_problem problem = problem_of(words);
    const tj_tile tile = resolved(words, "{kernel: mma, rep_m: 1}");
    const tj_kernel kernel = tj_main_kernel(&problem, gpu_named("h100"), &tile);
    tj_buffer header = {0};
    tj_kernel_config(&kernel, &header);
    ck_assert_ptr_nonnull(strstr(header.data, "using A = Scaled<struct E4M3, struct F32, 1, WHOLE_ROW>;"));
    ck_assert_ptr_nonnull(strstr(header.data, "using B = Scaled<struct E2M1, struct E8M0, 1, 32>;"));
    ck_assert_ptr_null(strstr(header.data, "REP_"));
    tj_buffer_free(&header);
}
END_TEST

/* Every plan falls back on it, so a format that it does not read could not be planned at all. */
START_TEST(the_general_family_takes_every_pair_and_epilogue) {
    for (int pair = 0; pair < tj_pair_count(); ++pair)
        for (int epilogue = 0; epilogue < TJ_EPILOGUE_COUNT; ++epilogue) {
            tj_problem problem = {.a = tj_pair_at(pair).a, .b = tj_pair_at(pair).b, .m = 5, .n = 64, .k = 256};
            problem.epilogue = (tilejit_epilogue)epilogue;
            ASSERT_OK(tj_problem_normalize(&problem));
            tj_tile tile = tj_tile_unset();
            tile.kernel = TJ_GENERAL_FAMILY;
            ASSERT_OK(tj_tile_resolve(&problem, gpu_named("a100"), NULL, &tile));
        }
}
END_TEST

START_TEST(a_kernel_does_not_depend_on_sizes) {
    const tj_problem small = problem_of("a=bf16 b=mxfp4 groups=2 m=3 n=64 k=256"),
                     large = problem_of("a=bf16 b=mxfp4 groups=128 m=9000 n=5760 k=2880");
    const tj_gpu *gpu = gpu_named("h100");
    for (int family = 0; family < TJ_FAMILY_COUNT; ++family) {
        if (family == TJ_GEMV || !tj_computes_products((tj_family_id)family)) continue;
        tj_tile tile = tj_tile_unset();
        tile.kernel = family;
        ck_assert(tj_tile_try(&small, gpu, &tile) && tj_tile_try(&large, gpu, &tile));
        const tj_kernel kernels[] = {tj_main_kernel(&small, gpu, &tile), tj_main_kernel(&large, gpu, &tile)};
        ck_assert(same_source(&kernels[0], &kernels[1]));
    }
}
END_TEST

START_TEST(the_example_tiles_resolve_as_written) {
    glob_t files;
    ck_assert_int_eq(glob("examples/tiles/*.yaml", 0, NULL, &files), 0);
    for (size_t i = 0; i < files.gl_pathc; ++i) {
        const char *path = files.gl_pathv[i];
        const tj_problem problem =
            problem_of(strstr(path, "nvfp4") ? "a=nvfp4 b=nvfp4 scales=128x4 m=128 n=7168 k=2048"
                                             : "a=mxfp4 b=mxfp4 scales=aiter m=128 n=7168 k=2048");
        tj_tile written;
        tj_tile_origin origin;
        ASSERT_OK(tj_tile_load(path, &written, &origin));
        tj_tile tile = written;
        ASSERT_OK(tj_tile_resolve(&problem, gpu_named("h100"), &origin, &tile));
        for (int key = 0; key < TJ_TILE_KEY_COUNT; ++key)
            ck_assert_msg(key == TJ_KEY(a_first) || tj_tile_get(&written, key) == TJ_UNSET ||
                              tj_tile_get(&written, key) == tj_tile_get(&tile, key),
                          "%s: %s", path, tj_tile_key_name(key));
    }
    globfree(&files);
}
END_TEST

START_TEST(a_tile_without_a_family_gets_the_same_one_for_every_m) {
    const char *text = "{BLOCK_M: 128, BLOCK_N: 128, BLOCK_K: 128, stages: 3, warps: 8}";
    const tj_tile few = resolved("a=bf16 b=nvfp4 m=1 n=4096 k=4096", text),
                  many = resolved("a=bf16 b=nvfp4 m=100000 n=4096 k=4096", text);
    ck_assert_mem_eq(&few, &many, sizeof few);
    /* Packed rows of 24 bytes are of no use to TMA. */
    ck_assert_int_eq(resolved("a=bf16 b=nvfp4 m=64 n=4096 k=48", text).kernel, TJ_MMA);
}
END_TEST

START_TEST(arranging_leaves_alone_what_a_quantizer_wrote_for_it) {
    const char *words = "a=bf16 quantize_a=fp8-row b=mxfp4 m=100 n=64 k=256";
    const tj_problem problem = problem_of(words);
    const tj_tile tile = resolved(words, "{kernel: wgmma, arrange: true}");
    const tj_workspace workspace = tj_workspace_of(&problem, &tile, problem.m);
    ck_assert_int_ge(workspace.quantized_scales, workspace.quantized + problem.m * problem.k);
    ck_assert_int_ge(workspace.pass_a, workspace.quantized_scales + problem.m * (int64_t)sizeof(float));
    ck_assert_int_ge(workspace.bytes, workspace.pass_a + 2 * problem.m * problem.k);

    const tj_recipe recipe = tj_recipe_make(&problem, gpu_named("h100"), &tile);
    ck_assert(tj_recipe_has(&recipe, TJ_ROLE_QUANTIZE));
    ck_assert_int_eq(recipe.kernels[TJ_ROLE_PASS_A].problem.a, TILEJIT_FP8_ROW);
}
END_TEST

Suite *test_suite(void) {
    return SUITE_OF("families", a_refusal_has_file_line_key_and_a_remedy_that_works,
                    a_key_that_only_wgmma_has_chooses_it_or_gets_its_refusal, any_key_alone_gets_a_family_or_a_refusal,
                    repeats_are_derived_from_the_layouts_and_checked_when_given,
                    every_key_of_a_family_shapes_its_kernel_but_split_which_shapes_the_launch,
                    the_generated_header_spells_formats_by_their_properties_and_leaves_out_repeats,
                    the_general_family_takes_every_pair_and_epilogue, a_kernel_does_not_depend_on_sizes,
                    the_example_tiles_resolve_as_written, a_tile_without_a_family_gets_the_same_one_for_every_m,
                    arranging_leaves_alone_what_a_quantizer_wrote_for_it);
}
