/* A kernel: everything that one cubin depends on. */
#pragma once

#include "codegen/gpu.h"
#include "codegen/tile.h"
#include "format/problem.h"

/* The roles of the kernels that a call may launch, in their order. */
typedef enum tj_role {
    TJ_ROLE_REALIGN,  /* a copy of a, only where it is misaligned: see one_method.h */
    TJ_ROLE_AMAX,     /* the tensor amax for a global scale that the caller does not give */
    TJ_ROLE_QUANTIZE, /* quantize_a, into the workspace */
    TJ_ROLE_PASS_A,   /* a family's pass that rewrites a into the workspace */
    TJ_ROLE_PASS_B,   /* the same for b */
    TJ_ROLE_MAIN,
    TJ_ROLE_ROUTE, /* an expert layer has only the roles from here on: its products have recipes of their own */
    TJ_ROLE_COMBINE,
    TJ_ROLE_FEW_GATE_UP, /* with very few tokens, these two take the place of all others */
    TJ_ROLE_FEW_DOWN,
    TJ_ROLE_COUNT
} tj_role;

typedef struct tj_resources {
    int threads;
    int shared_bytes; /* dynamic */
    /* Of a computing thread and of a producer's, where they trade registers; else 0. */
    int registers, producer_registers;
    int early_scales; /* 1 if a computing thread has room to load the output's scales before its main loop */
    int in_parts;     /* 1 if a block sums the parts of K apart, with the help of the workspace: see one_method.h */
} tj_resources;

enum { TJ_TEMPLATE_NAME_BYTES = 24 };

/* Equal kernels have equal bytes. */
typedef struct tj_kernel {
    char template_name[TJ_TEMPLATE_NAME_BYTES]; /* the function tilejit_NAME in templates/FOLDER/NAME.cu */
    char arch[12];
    int generation;     /* as in tj_gpu */
    tj_problem problem; /* sizes, and all else that the code does not depend on, are zero; `groups` is 0 or 1 */
    tj_tile tile;       /* keys that the code does not depend on are unset */
    tj_resources resources;
    tj_type compute;     /* what the tensor cores multiply; TJ_NO_TYPE without a b */
    tj_type rewritten_b; /* the plain type that a pass has made of b's elements, or TJ_NO_TYPE */
} tj_kernel;

/* `problem` holds only what the template's code depends on. It and `tile` may be NULL. The kernel computes in the type
 * that its operands decode to. */
tj_kernel tj_kernel_make(const char *template_name, const tj_gpu *gpu, const tj_problem *problem, const tj_tile *tile,
                         tj_resources resources);

/* Appends a short line for logs and `cache list`. */
void tj_kernel_describe(const tj_kernel *kernel, tj_buffer *text);
