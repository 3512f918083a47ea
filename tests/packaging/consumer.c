/* A user's program, which is both C and C++: one product on the CPU, whose result is known. */
#include <tilejit/tilejit.h>

#include <stdio.h>
#include <string.h>

int main(void) {
    /* Sixteen 1s at a scale of 1, by sixteen 1.5s at a scale of 2. */
    unsigned char a[8], b[8], a_scale = 0x38, b_scale = 0x40;
    memset(a, 0x22, sizeof a);
    memset(b, 0x33, sizeof b);
    float out = 0;

    static tilejit_gemm gemm;
    gemm.size = sizeof gemm;
    gemm.a = gemm.b = TILEJIT_NVFP4;
    gemm.out = TILEJIT_F32;
    gemm.n = 1;
    gemm.k = 16;

    tilejit_gemm_args args;
    memset(&args, 0, sizeof args);
    args.size = sizeof args;
    args.m = 1;
    args.a = a;
    args.a_scale = &a_scale;
    args.b = b;
    args.b_scale = &b_scale;
    args.out = &out;

    /* This brings in the runtime, so a static link needs all of its dependencies. */
    tilejit_context_destroy(NULL);

    if (tilejit_reference_gemm(&gemm, &args) != TILEJIT_OK) puts(tilejit_last_error());
    printf("tilejit %s: %g\n", tilejit_version(), out);
    return out == 48 ? 0 : 1;
}
