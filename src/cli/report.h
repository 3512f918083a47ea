/* What `bench` and `tune` share: their problems, each at one M, and the lines that they print about them. */
#pragma once

#include "cli/work.h"
#include "tuning/trial.h"

/* Reads WORK, with a range of M standing for the last M of each of the ladder's ranges in it. What cannot be timed
 * is passed over with a warning, or refused if there is nothing else. With `for_records`, an expert layer stands for
 * its two products, and an M for its tj_recorded_m. The caller frees `workload` either way. */
tilejit_status tj_timed_work(const tj_invocation *invocation, bool for_records, tj_workload *workload);

/* Prints the finding and the keys of `more`, whose reference it takes, as one line. */
tilejit_status tj_print_finding_json(const tj_finding *finding, json_t *more);

/* A new reference; null for a time that was not measured. */
json_t *tj_json_us(double us);

/* Prints a row of a table: `columns`, which it frees, the problem and the tile, and below them any failure. */
tilejit_status tj_print_finding(const tj_finding *finding, tj_buffer *columns);

/* Appends a column that is ten characters wide; a dash unless `value` is positive and finite. */
void tj_add_column(tj_buffer *columns, int decimals, double value);
