/* WORK, which most commands take: workload files, key=value words, or a model. Also problems and tiles as JSON. */
#pragma once

#include "cli/command.h"
#include "codegen/tile.h"
#include "codegen/workload.h"

#include <jansson.h>

/* A paragraph for a command's --help. */
#define TJ_WORK_HELP                                                                                                   \
    "WORK is a workload file, --model, or words such as a=bf16 b=nvfp4 m=1,16 n=4096 k=4096.\n"                        \
    "Words beside a file or a model override its keys. `tilejit keys` lists the keys.\n"

typedef struct tj_work {
    const char *const *arguments; /* all that are not options: files and words, in any order */
    int count;
    const char *model; /* --model; may be NULL */
    int64_t tp, ep;    /* --tp and --ep; 0 where not given */
} tj_work;

/* clang-format off */
#define TJ_MODEL_OPTIONS \
    {"--model", "PATH", "take the problems from a model's folder or config.json", NULL}, \
    {"--tp", "N", "the model's tensor-parallel degree", NULL}, \
    {"--ep", "N", "divide the number of experts by N, instead of their width", NULL}
/* clang-format on */

/* The WORK of a command that has TJ_MODEL_OPTIONS. It borrows from the invocation. */
tilejit_status tj_work_from(const tj_invocation *invocation, tj_work *work);

/* Appends at least one problem, or fails. The caller frees `workload` either way. */
tilejit_status tj_work_load(const tj_work *work, tj_workload *workload);

/* Both steps in one. */
tilejit_status tj_work_read(const tj_invocation *invocation, tj_workload *workload);

/* New references; NULL without memory. */
json_t *tj_problem_json(const tj_problem *problem);
json_t *tj_tile_json(const tj_tile *tile);
