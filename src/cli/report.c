#include "cli/report.h"

#include "cli/output.h"
#include "support/log.h"

#include <math.h>

static tilejit_status add_each_m(tj_workload *workload, const tj_problem *problem, bool for_records) {
    TJ_TRY(tj_check_timeable(problem));
    for (int64_t m = problem->m_first; m <= problem->m; m = tj_trial_m(problem, m) + 1) {
        if (m > problem->m_first && m > tj_ladder_top(problem)) break;
        const int64_t last = tj_min(tj_trial_m(problem, m), tj_max(m, tj_ladder_top(problem)));
        const tj_problem single = tj_problem_at(problem, for_records ? tj_recorded_m(problem, last) : last);
        TJ_TRY(tj_workload_add(workload, &single, NULL));
    }
    return TILEJIT_OK;
}

static tilejit_status add_projections(tj_workload *workload, const tj_problem *layer) {
    for (tj_projection projection = 0; projection < TJ_PROJECTION_COUNT; ++projection) {
        const tj_problem product = tj_projection_problem(layer, projection);
        TJ_TRY(add_each_m(workload, &product, true));
    }
    return TILEJIT_OK;
}

static bool has_timeable(const tj_workload *workload) {
    for (int i = 0; i < workload->count; ++i)
        if (tj_check_timeable(&workload->problems[i]) == TILEJIT_OK) return true;
    return false;
}

static void warn_of_passing_over(const tj_problem *problem) {
    tj_buffer words = {0};
    tj_problem_print(problem, &words);
    tj_log(TILEJIT_LOG_WARN, "passing over %s (%s)", tj_buffer_text(&words), tilejit_last_error());
    tj_buffer_free(&words);
}

tilejit_status tj_timed_work(const tj_invocation *invocation, bool for_records, tj_workload *workload) {
    tj_workload written = {0};
    tilejit_status status = tj_work_read(invocation, &written);
    const bool some_can_be_timed = status == TILEJIT_OK && has_timeable(&written);
    for (int i = 0; i < written.count && status == TILEJIT_OK; ++i) {
        const tj_problem *problem = &written.problems[i];
        if (some_can_be_timed && tj_check_timeable(problem) != TILEJIT_OK) {
            warn_of_passing_over(problem);
            continue;
        }
        status = for_records && problem->op == TJ_OP_MOE ? add_projections(workload, problem)
                                                         : add_each_m(workload, problem, for_records);
    }
    tj_workload_free(&written);
    return status;
}

json_t *tj_json_us(double us) { return us > 0 ? tj_json_number(us) : json_null(); }

tilejit_status tj_print_finding_json(const tj_finding *finding, json_t *more) {
    json_t *line =
        json_pack("{so so so so so}", "problem", tj_problem_json(finding->problem), "tile",
                  finding->tile ? tj_tile_json(finding->tile) : json_null(), "gpu", tj_json_text(finding->device), "us",
                  tj_json_us(finding->score.us), "error", tj_json_number(finding->score.error));
    const bool complete =
        json_object_update(line, more) == 0 &&
        (!finding->failure || json_object_set_new(line, "failure", tj_json_text(finding->failure)) == 0);
    json_decref(more);
    if (complete) return tj_print_json(line);
    json_decref(line);
    return TJ_OUT_OF_MEMORY();
}

tilejit_status tj_print_finding(const tj_finding *finding, tj_buffer *columns) {
    tj_buffer_printf(columns, "  ");
    tj_problem_print(finding->problem, columns);
    if (finding->tile) {
        tj_buffer_printf(columns, "  ");
        tj_tile_print(finding->tile, columns);
    }
    if (finding->failure) tj_buffer_printf(columns, "\n    FAILED: %s", finding->failure);
    const tilejit_status status = tj_buffer_status(columns);
    if (status == TILEJIT_OK) tj_print("%s\n", columns->data);
    tj_buffer_free(columns);
    return status;
}

void tj_add_column(tj_buffer *columns, int decimals, double value) {
    if (value > 0 && isfinite(value))
        tj_buffer_printf(columns, "%10.*f", decimals, value);
    else
        tj_buffer_printf(columns, "%10s", "-");
}
