/* The text of a tuning file. */
#include "runtime/records_file.h"

#include "codegen/space.h"
#include "codegen/workload.h"

#include <inttypes.h>
#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <string.h>
#include <yaml.h>

enum { VERSION, RECORDS, FILE_KEY_COUNT };
static const char *const file_keys[FILE_KEY_COUNT] = {"version", "records"};

enum { GPU, PROBLEM, TILE, US, DEFAULT_US, KERNELS, RECORD_KEY_COUNT };
static const char *const keys[RECORD_KEY_COUNT] = {"gpu", "problem", "tile", "us", "default_us", "kernels"};

/* Any name that could be a profile's will do: another release may know more GPUs. */
static tilejit_status read_gpu(const tj_yaml *yaml, const tj_node *node, tj_record *record) {
    TJ_TRY(tj_yaml_expect(yaml, node, keys[GPU], TJ_NODE_SCALAR));
    const char *name = node->text + strspn(node->text, " ");
    const size_t length = strspn(name, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_");
    if (length >= sizeof record->gpu || !tj_same_name(name + length, ""))
        return tj_yaml_locate(
            yaml, node, keys[GPU],
            TJ_INVALID("'%.80s' is not a profile's name. Spell it as --gpu does, such as h100.", name));
    for (size_t i = 0; i < length; i++) record->gpu[i] = (char)(name[i] == '_' ? '_' : name[i] | ' ');
    return TILEJIT_OK;
}

static tilejit_status read_all_but_problem(const tj_yaml *yaml, const tj_node *mapping, const tj_node **values,
                                           tj_record *record) {
    TJ_TRY(tj_yaml_mapping(yaml, mapping, &(tj_names)TJ_NAME_LIST(keys), values));
    for (int key = PROBLEM; key <= TILE; key++)
        if (!values[key])
            return tj_yaml_locate(yaml, mapping, keys[key],
                                  TJ_INVALID("missing. A record needs a problem and a tile."));
    int64_t kernels = 0;
    if (values[GPU]) TJ_TRY(read_gpu(yaml, values[GPU], record));
    if (values[US]) TJ_TRY(tj_yaml_real(yaml, values[US], keys[US], &record->us));
    if (values[DEFAULT_US]) TJ_TRY(tj_yaml_real(yaml, values[DEFAULT_US], keys[DEFAULT_US], &record->default_us));
    if (values[KERNELS]) TJ_TRY(tj_yaml_integer(yaml, values[KERNELS], keys[KERNELS], 0, INT_MAX, &kernels));
    record->kernels = (int)kernels;
    return tj_tile_read(yaml, values[TILE], &record->tile, NULL);
}

/* A person may write lists, and a range of M: that is one record for each of the ladder's ranges that it reaches. */
static tilejit_status read_record(const tj_yaml *yaml, const tj_node *mapping, tj_buffer *read) {
    const tj_node *values[RECORD_KEY_COUNT];
    tj_record record = {0};
    tj_workload problems = {0};
    TJ_TRY(read_all_but_problem(yaml, mapping, values, &record));
    tilejit_status status = tj_workload_read(&problems, yaml, values[PROBLEM], NULL);
    for (int i = 0; !status && i < problems.count; i++) {
        record.problem = problems.problems[i];
        for (int64_t m = problems.problems[i].m_first; m <= problems.problems[i].m; m = record.problem.m + 1) {
            record.problem.m_first = record.problem.m = tj_min(tj_ladder_last(m), problems.problems[i].m);
            tj_buffer_append(read, &record, sizeof record);
        }
        if (read->size / sizeof record > TJ_MAX_RECORDS)
            status =
                tj_yaml_locate(yaml, mapping, NULL, TJ_INVALID("more than the limit of %d records.", TJ_MAX_RECORDS));
    }
    tj_workload_free(&problems);
    return status ? status : tj_buffer_status(read);
}

/* The version is checked before any other key, which a newer format may have changed. An empty file holds no records:
 * a writer that was killed while it held the lock leaves one. */
static tilejit_status find_records(const tj_yaml *yaml, const tj_node **items) {
    *items = yaml->root->kind == TJ_NODE_NULL ? NULL : yaml->root;
    if (yaml->root->kind != TJ_NODE_MAPPING || tj_yaml_find(yaml->root, keys[PROBLEM])) return TILEJIT_OK;
    const tj_node *version = tj_yaml_find(yaml->root, file_keys[VERSION]), *values[FILE_KEY_COUNT];
    int64_t number = TJ_RECORDS_VERSION;
    if (version) TJ_TRY(tj_yaml_integer(yaml, version, file_keys[VERSION], 1, INT64_MAX, &number));
    if (number > TJ_RECORDS_VERSION)
        return tj_yaml_locate(yaml, version, file_keys[VERSION],
                              TJ_INVALID("%" PRId64 " is newer than version %d, which this tilejit reads. Upgrade "
                                         "tilejit, or tune again into another file.",
                                         number, TJ_RECORDS_VERSION));
    TJ_TRY(tj_yaml_top(yaml, &(tj_names)TJ_NAME_LIST(file_keys), values));
    *items = values[RECORDS];
    if (version || tj_yaml_find(yaml->root, file_keys[RECORDS])) return TILEJIT_OK;
    return tj_yaml_locate(yaml, yaml->root, file_keys[RECORDS], TJ_INVALID("missing, so this is no tuning file."));
}

tilejit_status tj_records_parse(tj_records *records, const char *name, const char *text, size_t size) {
    tj_yaml yaml;
    TJ_TRY(tj_yaml_parse(name, text, size, &yaml));
    tj_buffer read = {0};
    const tj_node *items = NULL;
    tilejit_status status = find_records(&yaml, &items);
    for (const tj_node *item = NULL; !status && items && (item = tj_yaml_next(items, item));)
        status = read_record(&yaml, item, &read);
    tj_yaml_free(&yaml);
    if (!status)
        status =
            tj_records_add(records, (const tj_record *)read.data, (int)(read.size / sizeof(tj_record)), TJ_KEEP_FASTER);
    tj_buffer_free(&read);
    return status;
}

/* A failure is remembered, as in a buffer. */
typedef struct writer {
    yaml_emitter_t emitter;
    yaml_event_t event;
    bool failed;
} writer;

static int append_output(void *text, unsigned char *bytes, size_t size) {
    tj_buffer_append(text, bytes, size);
    return !((tj_buffer *)text)->failed;
}

/* Takes the result of the call that made `event`. */
static void emit(writer *w, int made) {
    if (made && w->failed) yaml_event_delete(&w->event);
    w->failed = w->failed || !made || !yaml_emitter_emit(&w->emitter, &w->event);
}

static void write_text(writer *w, const char *text) {
    emit(w, yaml_scalar_event_initialize(&w->event, NULL, NULL, (const yaml_char_t *)text, -1, 1, 1,
                                         YAML_ANY_SCALAR_STYLE));
}

static void write_pair(writer *w, tj_field field) {
    write_text(w, field.key);
    write_text(w, field.text);
}

/* To the nanosecond, and through integers, since %f follows the locale. */
static void write_time(writer *w, const char *key, double us) {
    if (!(us > 0)) return;
    const int64_t ns = tj_max(llround(fmin(us, TJ_MAX_REAL) * 1000), 1);
    tj_field field = {.key = key};
    (void)snprintf(field.text, sizeof field.text, "%" PRId64 ".%03" PRId64, ns / 1000, ns % 1000);
    write_pair(w, field);
}

static void write_fields(writer *w, const char *key, const tj_field *fields, int count) {
    write_text(w, key);
    emit(w, yaml_mapping_start_event_initialize(&w->event, NULL, NULL, 1, YAML_FLOW_MAPPING_STYLE));
    for (int i = 0; i < count; i++) write_pair(w, fields[i]);
    emit(w, yaml_mapping_end_event_initialize(&w->event));
}

static void write_record(writer *w, const tj_record *record) {
    tj_field problem[TJ_PROBLEM_KEY_COUNT], tile[TJ_TILE_KEY_COUNT];
    emit(w, yaml_mapping_start_event_initialize(&w->event, NULL, NULL, 1, YAML_BLOCK_MAPPING_STYLE));
    if (record->gpu[0]) write_pair(w, tj_make_field(keys[GPU], TJ_FIELD_TEXT, 0, record->gpu));
    write_fields(w, keys[PROBLEM], problem, tj_problem_fields(&record->problem, problem));
    write_fields(w, keys[TILE], tile, tj_tile_fields(&record->tile, tile));
    write_time(w, keys[US], record->us);
    write_time(w, keys[DEFAULT_US], record->default_us);
    if (record->kernels) write_pair(w, tj_make_field(keys[KERNELS], TJ_FIELD_NUMBER, record->kernels, NULL));
    emit(w, yaml_mapping_end_event_initialize(&w->event));
}

tilejit_status tj_records_print(const tj_records *records, tj_buffer *text) {
    int count = 0;
    const tj_record *list = tj_records_list(records, &count);
    writer w = {0};
    if (!yaml_emitter_initialize(&w.emitter)) return TJ_OUT_OF_MEMORY();
    yaml_emitter_set_output(&w.emitter, append_output, text);
    yaml_emitter_set_width(&w.emitter, -1); /* a problem or a tile stays on one line, for grep and diff */
    emit(&w, yaml_stream_start_event_initialize(&w.event, YAML_UTF8_ENCODING));
    emit(&w, yaml_document_start_event_initialize(&w.event, NULL, NULL, NULL, 1));
    emit(&w, yaml_mapping_start_event_initialize(&w.event, NULL, NULL, 1, YAML_BLOCK_MAPPING_STYLE));
    write_pair(&w, tj_make_field(file_keys[VERSION], TJ_FIELD_NUMBER, TJ_RECORDS_VERSION, NULL));
    write_text(&w, file_keys[RECORDS]);
    emit(&w, yaml_sequence_start_event_initialize(&w.event, NULL, NULL, 1, YAML_BLOCK_SEQUENCE_STYLE));
    for (int i = 0; i < count; i++) write_record(&w, &list[i]);
    emit(&w, yaml_sequence_end_event_initialize(&w.event));
    emit(&w, yaml_mapping_end_event_initialize(&w.event));
    emit(&w, yaml_document_end_event_initialize(&w.event, 1));
    emit(&w, yaml_stream_end_event_initialize(&w.event));
    yaml_emitter_delete(&w.emitter);
    return w.failed ? TJ_OUT_OF_MEMORY() : TILEJIT_OK;
}
