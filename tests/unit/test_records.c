#include "testing.h"

#include "runtime/records_file.h"
#include "support/file.h"

#include <string.h>
#include <sys/stat.h>

static tj_records *records;

static const tj_gpu *gpu_named(const char *name) {
    const tj_gpu *gpu = NULL;
    ASSERT_OK(tj_gpu_by_name(name, &gpu));
    return gpu;
}

static tj_problem shape(int64_t m, int64_t n, int64_t k) {
    tj_problem problem = {.a = TILEJIT_BF16, .b = TILEJIT_NVFP4, .m = m, .n = n, .k = k};
    ASSERT_OK(tj_problem_normalize(&problem));
    return problem;
}

/* Tests tell records apart by their stages. Up to 4 are legal, and 999 are not. */
static tj_record record_of(int64_t m, int64_t n, int64_t k, int stages) {
    tj_record record = {.problem = shape(m, n, k), .tile = tj_tile_unset(), .gpu = "h100"};
    record.tile.kernel = TJ_MMA;
    record.tile.block_m = record.tile.block_n = 64;
    record.tile.block_k = 128;
    record.tile.warps = 4;
    record.tile.stages = stages;
    return record;
}

static void add(int64_t m, int64_t n, int64_t k, int stages) {
    const tj_record record = record_of(m, n, k, stages);
    ASSERT_OK(tj_records_add(records, &record, 1, TJ_KEEP_LATEST));
}

static int found(int64_t m, int64_t n, int64_t k, bool exact_m) {
    const tj_problem problem = shape(m, n, k);
    tj_tile tile;
    return tj_records_find(records, &problem, gpu_named("h100"), exact_m, &tile) ? tile.stages : 0;
}

static void start(void) {
    tj_records_free(records);
    ASSERT_OK(tj_records_create(NULL, &records));
}

static tilejit_status parse(const char *text) { return tj_records_parse(records, "r.yaml", text, strlen(text)); }

START_TEST(the_ladder_tiles_every_m) {
    const int64_t ends[] = {
        1,    4,    8,    16,   24,   32,   48,   64,    96,    128,   160,    192,    256,
        320,  384,  480,  512,  640,  768,  896,  1024,  1280,  1536,  1792,   2048,   2304,
        2560, 3072, 3584, 4096, 5120, 6144, 8192, 16384, 32768, 65536, 131072, 262144, TJ_MAX_DIMENSION};
    int64_t first = 1;
    for (int i = 0; i < TJ_COUNT(ends); first = ends[i++] + 1) {
        ck_assert_int_eq(tj_ladder_last(first), ends[i]);
        ck_assert_int_eq(tj_ladder_last(ends[i]), ends[i]);
        ck_assert_int_eq(tj_ladder_first(ends[i]), first);
    }
}
END_TEST

START_TEST(look_up_goes_from_exact_to_range_to_nearest) {
    start();
    add(50, 4096, 4096, 1);
    add(60, 4096, 4096, 2);
    add(64, 6144, 4096, 3);
    ck_assert_int_eq(found(50, 4096, 4096, true), 1);
    ck_assert_int_eq(found(50, 4096, 4096, false), 2);
    ck_assert_int_eq(found(64, 4096, 4096, true), 2);
    ck_assert_int_eq(found(49, 5888, 4096, true), 3);
    ck_assert_int_eq(found(49, 2048, 8192, true), 2);
    ck_assert_int_eq(found(49, 2047, 4096, true), 0);
    ck_assert_int_eq(found(49, 4096, 8208, true), 0);
    ck_assert_int_eq(found(48, 4096, 4096, true), 0);
    ck_assert_int_eq(found(65, 4096, 4096, true), 0);
}
END_TEST

START_TEST(an_illegal_tile_gives_way_to_the_next_record) {
    start();
    add(64, 4096, 4096, 999);
    ck_assert_int_eq(found(64, 4096, 4096, true), 0);
    add(64, 8192, 4096, 2);
    ck_assert_int_eq(found(64, 4096, 4096, true), 2);
}
END_TEST

START_TEST(a_record_serves_only_its_gpu_and_formats) {
    start();
    tj_record others[] = {record_of(64, 64, 128, 1), record_of(64, 64, 128, 1)}, any = record_of(64, 64, 128, 2);
    strcpy(others[0].gpu, "h200");
    others[1].problem.b = TILEJIT_MXFP4;
    any.gpu[0] = '\0';
    ASSERT_OK(tj_records_add(records, others, 2, TJ_KEEP_LATEST));
    ck_assert_int_eq(found(64, 64, 128, true), 0);
    ASSERT_OK(tj_records_add(records, &any, 1, TJ_KEEP_LATEST));
    ck_assert_int_eq(found(64, 64, 128, true), 2);
    add(64, 64, 128, 3);
    ck_assert_int_eq(found(64, 64, 128, true), 3);
}
END_TEST

START_TEST(a_set_in_front_wins_unless_one_behind_is_more_exact) {
    start();
    add(64, 4096, 4096, 1);
    ASSERT_OK(tj_records_create(records, &records));
    add(50, 4096, 4096, 2);
    add(400000, 4096, 4096, 3);
    ck_assert_int_eq(found(64, 4096, 4096, true), 1);
    ck_assert_int_eq(found(64, 4096, 4096, false), 2);
    ck_assert_int_eq(found(1 << 20, 4096, 4096, false), 3);

    tj_problem range = shape(8999, 4096, 4096);
    const int64_t from[] = {1, 50, 51, 65}, next[] = {50, 50, 64, 0};
    for (int i = 0; i < TJ_COUNT(from); i++) {
        range.m_first = from[i];
        ck_assert_int_eq(tj_records_next_m(records, &range, gpu_named("h100")), next[i]);
    }
}
END_TEST

START_TEST(merging_keeps_the_faster_record_of_the_newest_kernels) {
    static const struct {
        double us;
        int kernels, winner;
    } steps[] = {{0, 0, 1}, {9, 1, 2}, {10, 1, 2}, {8, 1, 4}, {0, 0, 4}, {20, 2, 6}, {1, 1, 6}};
    start();
    for (int i = 0; i < TJ_COUNT(steps); i++) {
        tj_record record = record_of(64, 64, 128, i + 1);
        record.us = steps[i].us;
        record.kernels = steps[i].kernels;
        ASSERT_OK(tj_records_add(records, &record, 1, TJ_KEEP_FASTER));
        ck_assert_int_eq(tj_records_get(records, &record.problem, gpu_named("h100"))->tile.stages, steps[i].winner);
    }
}
END_TEST

START_TEST(each_of_many_records_is_found) {
    enum { COUNT = 30000 };
    static tj_record many[COUNT];
    for (int i = 0; i < COUNT; i++) many[i] = record_of(1 + i * 7 % 5000, 64 + i * 7919 % COUNT, 128, 1 + i % 4);
    const char *path = scratch_path("many.yaml");
    ASSERT_OK(tj_records_store(path, many, COUNT, TJ_KEEP_FASTER));
    start();
    ASSERT_OK(tj_records_load(records, path));
    int wrong = 0;
    for (int i = 0; i < COUNT; i += 7) wrong += found(many[i].problem.m, many[i].problem.n, 128, true) != 1 + i % 4;
    ck_assert_int_eq(wrong, 0);
}
END_TEST

START_TEST(a_file_of_version_1_reads_and_prints_unchanged) {
    tj_buffer sample = {0}, printed = {0};
    start();
    ASSERT_OK(tj_file_read("tests/data/tuning-v1.yaml", 4096, &sample));
    ASSERT_OK(parse(sample.data));
    const tj_problem problem = shape(64, 8192, 8192);
    const tj_record *record = tj_records_get(records, &problem, gpu_named("h100"));
    ck_assert(record && record->us == 27.125 && record->default_us == 30 && record->tile.block_k == 128);
    ASSERT_OK(tj_records_print(records, &printed));
    ck_assert_str_eq(printed.data, sample.data);
    tj_buffer_free(&sample);
    tj_buffer_free(&printed);
}
END_TEST

START_TEST(a_person_writes_only_problem_and_tile) {
    start();
    ASSERT_OK(parse("records:\n- problem: {a: bf16, b: nvfp4, m: 20..100, n: [64, 4096], k: 128}\n"
                    "  tile: {kernel: mma, BLOCK_M: 64, BLOCK_N: 64, BLOCK_K: 128, num_stages: 2, num_warps: 4}\n"));
    ck_assert_int_eq(found(20, 64, 128, true), 2);
    ck_assert_int_eq(found(100, 4096, 128, true), 2);
    ck_assert_int_eq(found(129, 64, 128, true), 0);
    ASSERT_FAILS(parse("records:\n- {tile: {}}\n"), TILEJIT_ERROR_INVALID, "r.yaml:2: problem: missing");
    ASSERT_FAILS(parse("problems: []\n"), TILEJIT_ERROR_INVALID, "unknown key 'problems'");
    ASSERT_FAILS(parse("- {problem: {}, tile: {}, us: '1,5'}"), TILEJIT_ERROR_INVALID, "us: '1,5' is not a number");
    ASSERT_FAILS(parse("new: 1\nversion: 2\n"), TILEJIT_ERROR_INVALID, "r.yaml:2: version: 2 is newer");
}
END_TEST

START_TEST(the_named_file_comes_before_each_cache_folder_in_turn) {
    const tj_gpu *gpu = gpu_named("h100");
    const char *const folders[] = {scratch_path("a"), scratch_path("b/deep")}, *named = scratch_path("named.yaml");
    const tj_record own[] = {record_of(64, 16, 128, 1), record_of(64, 16, 128, 2), record_of(64, 16, 128, 3)};
    umask(077);
    for (int i = 0; i < 3; i++) {
        ASSERT_OK(i < 2 ? tj_records_store_cached(folders[1 - i], gpu, &own[i], 1, TJ_KEEP_LATEST)
                        : tj_records_store(named, &own[i], 1, TJ_KEEP_LATEST));
        tj_records_free(records);
        ASSERT_OK(tj_records_open(gpu, i < 2 ? NULL : named, folders, 2, &records));
        ck_assert_int_eq(found(64, 16, 128, true), i + 1);
    }
    struct stat about;
    const char *cached = scratch_path("a/tuning/h100.yaml");
    ck_assert(stat(cached, &about) == 0 && (about.st_mode & 0777) == 0644);

    ASSERT_OK(tj_file_write(cached, "{{{", 3));
    tj_records_free(records);
    ASSERT_OK(tj_records_open(gpu, NULL, folders, 2, &records));
    ck_assert_int_eq(found(64, 16, 128, true), 1);
    tj_records *none = NULL;
    ASSERT_FAILS(tj_records_open(gpu, cached, NULL, 0, &none), TILEJIT_ERROR_INVALID, "bad YAML");
}
END_TEST

Suite *test_suite(void) {
    return SUITE_OF("records", the_ladder_tiles_every_m, look_up_goes_from_exact_to_range_to_nearest,
                    an_illegal_tile_gives_way_to_the_next_record, a_record_serves_only_its_gpu_and_formats,
                    a_set_in_front_wins_unless_one_behind_is_more_exact,
                    merging_keeps_the_faster_record_of_the_newest_kernels, each_of_many_records_is_found,
                    a_file_of_version_1_reads_and_prints_unchanged, a_person_writes_only_problem_and_tile,
                    the_named_file_comes_before_each_cache_folder_in_turn);
}
