/* tilejit: matrix products with FP4, FP8 and INT4 weights, compiled at first use.
 *
 * Plan once, then execute for any M. Planning may read the cache, compile and tune. Executing only launches kernels, so
 * it can be captured in a CUDA graph and called from many threads. The caller owns all device memory.
 *
 * Every struct begins with its own size, and zero in any other field means the default. Strides are in bytes. */
#ifndef TILEJIT_TILEJIT_H
#define TILEJIT_TILEJIT_H

#include <stddef.h>
#include <stdint.h>

#define TILEJIT_VERSION_MAJOR 0
#define TILEJIT_VERSION_MINOR 2
#define TILEJIT_VERSION_PATCH 0

#if defined(__GNUC__)
#define TILEJIT_API __attribute__((visibility("default")))
#else
#define TILEJIT_API
#endif

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Errors and logging ---- */

/* Later releases may add errors, so treat anything but TILEJIT_OK as a failure. */
typedef enum tilejit_status {
    TILEJIT_OK = 0,
    TILEJIT_ERROR_INVALID = 1,     /* a bad argument, problem, tile or input file */
    TILEJIT_ERROR_UNAVAILABLE = 2, /* no usable GPU, driver or NVRTC */
    TILEJIT_ERROR_NOT_CACHED = 3,  /* compiling is forbidden, and no cached kernel can serve */
    TILEJIT_ERROR_COMPILE = 4,
    TILEJIT_ERROR_CUDA = 5,
    TILEJIT_ERROR_IO = 6,
    TILEJIT_ERROR_MEMORY = 7,
    TILEJIT_ERROR_WRONG_RESULT = 8 /* a kernel failed the check that precedes timing it */
} tilejit_status;

/* The cause of this thread's last failure. Valid until the thread's next call into tilejit. */
TILEJIT_API const char *tilejit_last_error(void);
TILEJIT_API const char *tilejit_version(void);

/* The text of a file that is built into the library, such as "configs/dialects.json", or NULL if there is none. This is
 * for bindings that are released with the library: which files there are, and what they hold, may change. */
TILEJIT_API const char *tilejit_builtin_file(const char *path);

typedef enum tilejit_log_level {
    TILEJIT_LOG_ERROR = 1,
    TILEJIT_LOG_WARN = 2,
    TILEJIT_LOG_INFO = 3,
    TILEJIT_LOG_DEBUG = 4
} tilejit_log_level;

typedef void (*tilejit_log_callback)(tilejit_log_level level, const char *message, void *user);

/* Sends the process's messages up to `level` to `callback`, which any thread may call. Without one, messages go to
 * stderr if $TILEJIT_LOG asks for them, and nowhere otherwise. */
TILEJIT_API void tilejit_set_log_callback(tilejit_log_callback callback, tilejit_log_level level, void *user);

/* ---- Formats ---- */

typedef enum tilejit_format {
    TILEJIT_NO_FORMAT = 0,
    TILEJIT_BF16 = 1,
    TILEJIT_F16 = 2,
    TILEJIT_F32 = 3,
    TILEJIT_NVFP4 = 4,      /* E2M1 with an E4M3 scale to 16 elements */
    TILEJIT_MXFP4 = 5,      /* E2M1 with an E8M0 scale to 32 elements */
    TILEJIT_FP8_ROW = 6,    /* E4M3 with an fp32 scale to a row */
    TILEJIT_FP8_TENSOR = 7, /* E4M3 with only a global scale */
    TILEJIT_FP8_GROUP = 8,  /* E4M3 with an fp32 scale to 128 elements; a row's last group may be short */
    TILEJIT_FP8_BLOCK = 9,  /* weights: E4M3 with an fp32 scale to 128 rows by 128 elements, or what is left of them */
    TILEJIT_MXFP8 = 10,     /* E4M3 with an E8M0 scale to 32 elements */
    TILEJIT_INT4 = 11       /* weights: (q - zero point) · scale, with a 16-bit scale to group_size elements */
} tilejit_format;

/* The group_size that gives each row one scale, whatever its length. */
enum { TILEJIT_WHOLE_ROW = -1 };

typedef enum tilejit_scale_layout {
    TILEJIT_SCALES_ROWS = 0,
    TILEJIT_SCALES_128X4 = 1,
    TILEJIT_SCALES_AITER = 2
} tilejit_scale_layout;

typedef enum tilejit_weight_layout {
    TILEJIT_WEIGHTS_NK = 0,
    TILEJIT_WEIGHTS_KN = 1,
    TILEJIT_WEIGHTS_AITER = 2
} tilejit_weight_layout;

/* How a quantizer picks a block's scale. mxfp4 has all four rules. To other formats 0 is their default: RCEIL for
 * mxfp8, which also has FLOOR, and a scale that is not rounded for fp8-group and fp8-block, which also have RCEIL. */
typedef enum tilejit_scale_rule {
    TILEJIT_RULE_EVEN = 0,
    TILEJIT_RULE_FLOOR = 1,
    TILEJIT_RULE_RCEIL = 2,
    TILEJIT_RULE_CEIL = 3
} tilejit_scale_rule;

/* A gated epilogue halves N: see tilejit_gating. Those from SWIGLU_CLAMPED to GEGLU pair columns as SWIGLU does. */
typedef enum tilejit_epilogue {
    TILEJIT_EPILOGUE_NONE = 0,
    TILEJIT_EPILOGUE_SWIGLU = 1,            /* gate is column j, up is column N/2 + j */
    TILEJIT_EPILOGUE_SWIGLU_OSS = 2,        /* gate is column 2j, up is column 2j + 1, with gpt-oss's clamps */
    TILEJIT_EPILOGUE_SWIGLU_CLAMPED = 3,    /* after limiting gate to gate_limit, and up to ±up_limit */
    TILEJIT_EPILOGUE_SWIGLU_OSS_HALVES = 4, /* the arithmetic of SWIGLU_OSS */
    TILEJIT_EPILOGUE_SITU = 5,              /* SWIGLU with tanh as a soft limit on both factors */
    TILEJIT_EPILOGUE_GEGLU = 6,             /* GELU's tanh form of gate, times up */
    TILEJIT_EPILOGUE_RELU2 = 7              /* max(x, 0)² of every column, so N stays */
} tilejit_epilogue;

/* With FAST, wherever that is quicker, a product quantizes a 16-bit a to fp8-row, rounds each scaled weight to E4M3,
 * and leaves its sums in the FP8 tensor cores for all of K. On the CPU it always rounds so. This affects only a
 * 16-bit, fp8-row or fp8-tensor a, with weights other than fp8-group and fp8-block. */
typedef enum tilejit_precision { TILEJIT_PRECISION_FULL = 0, TILEJIT_PRECISION_FAST = 1 } tilejit_precision;

typedef enum tilejit_gating {
    TILEJIT_UNGATED = 0,          /* each column gives an output */
    TILEJIT_GATED_HALVES = 1,     /* output j has its gate in column j, and up in column N/2 + j */
    TILEJIT_GATED_INTERLEAVED = 2 /* output j has its gate in column 2j, and up in column 2j + 1 */
} tilejit_gating;

/* ---- What this library knows of each of them, for bindings and tools ----
 *
 * Set the struct's size, and the function fills in the rest. Its strings live as long as the library. The values of
 * each enum have no gaps, so count up from the first (1 for formats, else 0) until TILEJIT_ERROR_INVALID. */

typedef struct tilejit_format_info {
    size_t size;
    const char *name;                      /* as the command and Python spell it, like all names here */
    const char *element_type, *scale_type; /* such as "e2m1" and "e4m3"; NULL without scales */
    int32_t element_bits, scale_bits;
    int32_t scale_rows, scale_k; /* what one scale covers; a scale_k of 0 is the whole row, or no scale */
    int32_t k_multiple;          /* what a product's K must be a multiple of */
    uint32_t unit_scale;         /* the bits of a scale of 1 */
    int32_t has_global_scale;    /* its quantizer takes or computes one */
    int32_t has_scale_rules;     /* its quantizer takes a tilejit_scale_rule */
    int32_t has_scale_layouts;   /* other than `rows` */
    int32_t has_weight_layouts;  /* other than `nk` */
    int32_t
        has_group_size; /* a problem gives scale_k and scale_type, whose defaults are above, and may have zero points */
    uint32_t scale_rules; /* bit r is set if its quantizer has the tilejit_scale_rule r */
} tilejit_format_info;

typedef struct tilejit_layout_info {
    size_t size;
    const char *name;
    /* Scales are padded to multiples of these rows and bytes of a row. Weights must already be multiples of them. */
    int32_t row_multiple, byte_multiple;
    int64_t transposed; /* 1: the array is [bytes of a row, rows] */
} tilejit_layout_info;

typedef struct tilejit_epilogue_info {
    size_t size;
    const char *name;
    tilejit_gating gating;
    int32_t reserved;
    float gate_limit, up_limit; /* their defaults; 0 if it takes none */
} tilejit_epilogue_info;

typedef struct tilejit_scale_rule_info {
    size_t size;
    const char *name;
} tilejit_scale_rule_info;

TILEJIT_API tilejit_status tilejit_describe_format(tilejit_format format, tilejit_format_info *info);
TILEJIT_API tilejit_status tilejit_describe_scale_layout(tilejit_scale_layout layout, tilejit_layout_info *info);
TILEJIT_API tilejit_status tilejit_describe_weight_layout(tilejit_weight_layout layout, tilejit_layout_info *info);
TILEJIT_API tilejit_status tilejit_describe_epilogue(tilejit_epilogue epilogue, tilejit_epilogue_info *info);
TILEJIT_API tilejit_status tilejit_describe_scale_rule(tilejit_scale_rule rule, tilejit_scale_rule_info *info);

/* 1 if there is a product of a × b, and otherwise 0. With quantize_a, that is the format to give as `a`. */
TILEJIT_API int tilejit_is_pair(tilejit_format a, tilejit_format b);

/* ---- Contexts and plans ---- */

typedef struct tilejit_context tilejit_context;
typedef struct tilejit_plan tilejit_plan;

typedef struct tilejit_context_options {
    size_t size;
    const char *cache_dir;   /* default: $TILEJIT_CACHE_DIR, then the user's cache folder */
    const char *tuning_file; /* default: $TILEJIT_TUNING */
    const char *nvrtc;       /* libnvrtc's paths, or "none" to forbid compiling; default: $TILEJIT_NVRTC */
    int64_t device;          /* whose primary context to use if the thread has no current one; else 0, or that one's */
} tilejit_context_options;

/* Binds to the calling thread's current CUDA context. `options` may be NULL. */
TILEJIT_API tilejit_status tilejit_context_create(const tilejit_context_options *options, tilejit_context **context);

/* Unloads the kernels: destroy the context's plans, and graphs that captured them, first. */
TILEJIT_API void tilejit_context_destroy(tilejit_context *context);

typedef enum tilejit_effort {
    TILEJIT_EFFORT_ESTIMATE = 0,   /* tuning records, else the cost model */
    TILEJIT_EFFORT_MEASURE = 1,    /* times a short list of tiles where there is no record, and stores the winners */
    TILEJIT_EFFORT_CACHED_ONLY = 2 /* as ESTIMATE, but never compiles */
} tilejit_effort;

typedef struct tilejit_plan_options {
    size_t size;
    const char *tile;      /* a tile config as YAML text, to use for every M */
    const char *tile_file; /* or the path of one */
    int64_t max_workspace; /* bytes; 0 sets no limit, and 1 allows none */
    tilejit_effort effort;
    int32_t reserved;
} tilejit_plan_options;

/* The bytes of workspace that executing with `m` rows needs. Never less for a larger m. */
TILEJIT_API size_t tilejit_plan_workspace(const tilejit_plan *plan, int64_t m);

/* The tile that serves `m` rows, as one line of YAML that lives as long as the plan; NULL if the plan has none. */
TILEJIT_API const char *tilejit_plan_tile(const tilejit_plan *plan, int64_t m);

TILEJIT_API void tilejit_plan_destroy(tilejit_plan *plan);

/* ---- Products: out[m][n] = (Σ a[m][k] · b[n][k]) · a_global · b_global[n] + bias[n] ---- */

typedef struct tilejit_gemm {
    size_t size;
    int64_t min_m, max_m; /* the rows that execute may be given, besides 0; a max_m of 0 sets no limit */
    int64_t n, k;
    int64_t batch;  /* independent products in one call */
    int64_t groups; /* matrices of b, each for its own run of a's rows; not with a batch */
    tilejit_format a, b;
    tilejit_format out;        /* default: a's type if it has 16 bits, else bf16 */
    tilejit_format quantize_a; /* the 16-bit a is quantized to this within the call */
    tilejit_scale_rule scale_rule;
    tilejit_scale_layout a_scales, b_scales;
    tilejit_weight_layout b_layout;
    tilejit_epilogue epilogue;
    int32_t prepared; /* 1: args.b is a prepared buffer; b_scales, b_layout, b_scale, b_zero and strides are unused */
    tilejit_precision precision;
    int32_t reserved;

    /* For int4 weights, prepared or not. */
    int64_t group_size;          /* a multiple of 32 that divides k, or TILEJIT_WHOLE_ROW; default 128 */
    tilejit_format b_scale_type; /* bf16 or f16; default: a's type if it has 16 bits, else bf16 */
    int32_t zeros;               /* 1: each scale has a zero point. Otherwise they are all 8 */

    /* 1: a row's bits depend only on that row and the weights. b must then be aligned to 16 bytes, and a quantize_a
     * that has a global scale must be given it. */
    int32_t batch_invariant;
    int32_t masked;   /* 1: each matrix of the batch has a count of rows in args.counts, and m is their capacity */
    int64_t residual; /* 1: calls may give args.residual */
} tilejit_gemm;

enum tilejit_gemm_flags {
    /* No kernel still running in the stream writes b or b_scale, so they may be read before it ends. */
    TILEJIT_WEIGHTS_SETTLED = 1
};

/* Strides of elements, block scales and the output default to those of a packed array. Only `rows` scales have a row
 * stride. Strides of b_global_scale and bias are literal: 0 broadcasts. With groups, b's batch strides step from group
 * to group. */
typedef struct tilejit_gemm_args {
    size_t size;
    int64_t m;

    const void *a;
    int64_t a_row_stride, a_batch_stride;
    const void *a_scale;
    int64_t a_scale_row_stride, a_scale_batch_stride;
    const float *a_global_scale; /* optional. If quantize_a has one it is the quantizer's, and NULL computes it */
    const float *scale_ub;       /* optional, with quantize_a=fp8-row */

    const void *b;
    int64_t b_row_stride, b_batch_stride; /* in the kn layout a row is the N bytes of one pair of k */
    const void *b_scale;
    int64_t b_scale_row_stride, b_scale_batch_stride;
    const float *b_global_scale; /* optional */
    int64_t b_global_scale_row_stride, b_global_scale_batch_stride;

    const void *bias; /* optional: N contiguous values of bias_format */
    int64_t bias_batch_stride;
    const int32_t *offsets; /* with groups: group g has rows offsets[g] to offsets[g + 1] */

    void *out;
    int64_t out_row_stride, out_batch_stride;

    void *workspace; /* aligned to 256 bytes; may hold garbage */
    size_t workspace_bytes;

    tilejit_format bias_format; /* default: out's */
    uint32_t flags;             /* tilejit_gemm_flags */

    float gate_limit, up_limit; /* only for an epilogue that has limits; positive and finite */

    const void *b_zero; /* with `zeros`: a byte to each scale, whose low four bits are the zero point */
    int64_t b_zero_row_stride, b_zero_batch_stride;

    /* Only for an fp8-group a. Above 4 it makes M the innermost dimension of the scales: rows default to 4 bytes apart,
     * and matrices to following the last column. */
    int64_t a_scale_column_stride;

    /* With `residual`, and optional even then: out's shape and type, added in fp32 after the epilogue. It is out
     * itself, or does not overlap it. */
    const void *residual;
    int64_t residual_row_stride, residual_batch_stride;

    /* With `masked`: matrix i has counts[i] rows, clamped to 0..m. Its other rows are neither used nor written. */
    const int32_t *counts;
} tilejit_gemm_args;

/* `options` may be NULL. */
TILEJIT_API tilejit_status tilejit_plan_gemm(tilejit_context *context, const tilejit_gemm *gemm,
                                             const tilejit_plan_options *options, tilejit_plan **plan);

/* `stream` is a CUstream or a cudaStream_t. */
TILEJIT_API tilejit_status tilejit_execute_gemm(const tilejit_plan *plan, const tilejit_gemm_args *args, void *stream);

/* The same product on host memory, summed in double precision. It needs no GPU and no workspace. */
TILEJIT_API tilejit_status tilejit_reference_gemm(const tilejit_gemm *gemm, const tilejit_gemm_args *args);

/* ---- Expert layers: out[t] = Σ topk_weights[t][j] · down_e(epilogue(gate_up_e(a[t]))), e = topk_ids[t][j] ---- */

/* Two grouped products. gate_up is [groups, n, k] and rounds to a's type; down is [groups, k, n / 2] and rounds to
 * out's. With an ungated epilogue, down is [groups, k, n]. Each adds its own bias. The weighted sum is in fp32, in the
 * order of j. */
typedef struct tilejit_moe {
    size_t size;
    int64_t min_m, max_m; /* tokens, as the rows of tilejit_gemm */
    int64_t n, k;
    int64_t groups; /* the experts that this GPU holds */
    int64_t top_k;
    tilejit_format a;          /* bf16 or f16 */
    tilejit_format b;          /* of both projections, as are the layouts */
    tilejit_format out;        /* default: a's type */
    tilejit_format quantize_a; /* each projection's input is quantized to this */
    tilejit_scale_rule scale_rule;
    tilejit_scale_layout b_scales;
    tilejit_weight_layout b_layout;
    tilejit_epilogue epilogue; /* default: swiglu */
    int64_t prepared;          /* 1: gate_up and down are prepared buffers, as in tilejit_gemm */
    tilejit_precision precision;
    int32_t reserved;

    int64_t group_size; /* these three are as in tilejit_gemm, for both projections */
    tilejit_format b_scale_type;
    int32_t zeros;

    int64_t batch_invariant; /* 1: a token's bits depend only on it, its choices and the weights, as in tilejit_gemm */
} tilejit_moe;

/* A projection's fields mean what tilejit_gemm_args's do for b and the bias, with batch strides stepping from expert to
 * expert. So the strides of global scales and biases are literal, and 0 gives every expert the same. */
typedef struct tilejit_moe_args {
    size_t size;
    int64_t m;

    const void *a; /* [m, k] */
    int64_t a_row_stride;
    const void *topk_ids; /* [m, top_k]. An id outside 0 to groups - 1, such as -1, adds nothing */
    int64_t topk_ids_row_stride;
    int64_t topk_id_bytes;    /* of one id: 4 (default) or 8 */
    const void *topk_weights; /* [m, top_k] */
    int64_t topk_weights_row_stride;

    const void *gate_up;
    int64_t gate_up_row_stride, gate_up_batch_stride;
    const void *gate_up_scale;
    int64_t gate_up_scale_row_stride, gate_up_scale_batch_stride;
    const float *gate_up_global_scale; /* optional */
    int64_t gate_up_global_scale_row_stride, gate_up_global_scale_batch_stride;
    const void *gate_up_bias; /* optional */
    int64_t gate_up_bias_batch_stride;
    const float *gate_up_a_global_scale; /* if quantize_a has one: its input's calibrated one, or NULL */
    const float *gate_up_scale_ub;       /* optional, with quantize_a=fp8-row */

    const void *down;
    int64_t down_row_stride, down_batch_stride;
    const void *down_scale;
    int64_t down_scale_row_stride, down_scale_batch_stride;
    const float *down_global_scale;
    int64_t down_global_scale_row_stride, down_global_scale_batch_stride;
    const void *down_bias;
    int64_t down_bias_batch_stride;
    const float *down_a_global_scale;
    const float *down_scale_ub;

    void *out; /* [m, k]; may be a itself */
    int64_t out_row_stride;

    void *workspace; /* aligned to 256 bytes; may hold garbage */
    size_t workspace_bytes;

    tilejit_format topk_weights_format;                   /* f32 (default), bf16 or f16 */
    tilejit_format gate_up_bias_format, down_bias_format; /* default: a's */
    uint32_t flags;                                       /* tilejit_gemm_flags, for both projections */

    float gate_limit, up_limit; /* of the epilogue, as in tilejit_gemm_args */

    const void *gate_up_zero; /* with `zeros`, as is down_zero */
    int64_t gate_up_zero_row_stride, gate_up_zero_batch_stride;
    const void *down_zero;
    int64_t down_zero_row_stride, down_zero_batch_stride;

    const void *residual; /* optional, with any plan: as in tilejit_gemm_args, and added to the weighted sum */
    int64_t residual_row_stride;
} tilejit_moe_args;

/* The options apply to both products, and max_workspace to the whole layer. tilejit_plan_tile gives gate_up's tile. */
TILEJIT_API tilejit_status tilejit_plan_moe(tilejit_context *context, const tilejit_moe *moe,
                                            const tilejit_plan_options *options, tilejit_plan **plan);
TILEJIT_API tilejit_status tilejit_execute_moe(const tilejit_plan *plan, const tilejit_moe_args *args, void *stream);
TILEJIT_API tilejit_status tilejit_reference_moe(const tilejit_moe *moe, const tilejit_moe_args *args);

/* ---- Prepared weights: elements and scales in one private buffer, which products read faster ---- */

/* The buffer replaces the original, and serves every product of these weights. Global scales and bias stay outside it.
 * Never store it: its layout may change between releases. */
typedef struct tilejit_weights {
    size_t size;
    int64_t n, k;
    int64_t matrices; /* a product's batch or groups */
    tilejit_format b;
    tilejit_scale_layout b_scales; /* of the original, as is b_layout */
    tilejit_weight_layout b_layout;
    int32_t reserved;

    int64_t group_size; /* these three are as in tilejit_gemm, and a product must repeat them */
    tilejit_format b_scale_type;
    int32_t zeros;
} tilejit_weights;

/* Preparing reads b, b_scale and b_zero and writes `prepared`, and unpreparing does the reverse, exactly; it writes the
 * padding of swizzled scales as zeros. The two may not overlap. Strides are as in tilejit_gemm_args. */
typedef struct tilejit_prepare_args {
    size_t size;
    void *b;
    int64_t b_row_stride, b_batch_stride;
    void *b_scale;
    int64_t b_scale_row_stride, b_scale_batch_stride;
    void *prepared; /* aligned to 16 bytes, and to 256 for full speed */
    int64_t prepared_bytes;
    void *b_zero; /* with `zeros` */
    int64_t b_zero_row_stride, b_zero_batch_stride;
} tilejit_prepare_args;

TILEJIT_API tilejit_status tilejit_prepared_bytes(const tilejit_weights *weights, int64_t *bytes);

/* One plan serves both directions, and needs no workspace. Of the options, only the effort applies. */
TILEJIT_API tilejit_status tilejit_plan_prepare(tilejit_context *context, const tilejit_weights *weights,
                                                const tilejit_plan_options *options, tilejit_plan **plan);
TILEJIT_API tilejit_status tilejit_execute_prepare(const tilejit_plan *plan, const tilejit_prepare_args *args,
                                                   void *stream);
TILEJIT_API tilejit_status tilejit_execute_unprepare(const tilejit_plan *plan, const tilejit_prepare_args *args,
                                                     void *stream);

/* The same on host memory, with the same bytes as a result. */
TILEJIT_API tilejit_status tilejit_reference_prepare(const tilejit_weights *weights, const tilejit_prepare_args *args);
TILEJIT_API tilejit_status tilejit_reference_unprepare(const tilejit_weights *weights,
                                                       const tilejit_prepare_args *args);

/* ---- Quantizers ---- */

typedef struct tilejit_quantize {
    size_t size;
    int64_t min_m, max_m; /* rows to a matrix, as in tilejit_gemm */
    int64_t k;
    int64_t batch;       /* matrices */
    int64_t align;       /* fp8-row: pads each row of q with zeros to a multiple of this */
    tilejit_format from; /* bf16, f16 or f32 */
    tilejit_format to;
    tilejit_scale_layout scales;
    tilejit_scale_rule scale_rule;

    int64_t group_size; /* these three are as in tilejit_gemm, with `from` for a. Only dequantizing has zeros */
    tilejit_format b_scale_type;
    int32_t zeros;
} tilejit_quantize;

/* x is [batch / inner_batch, inner_batch, m, k]; q and scale are [batch, m, ...]. Quantizing reads x and writes q and
 * scale, and dequantizing does the reverse. Strides default to those of a packed array. If x has no elements, executing
 * launches nothing, and so leaves global_scale_out as it is. */
typedef struct tilejit_quantize_args {
    size_t size;
    int64_t m;

    void *x;
    int64_t x_element_stride, x_row_stride, x_batch_stride, x_outer_stride;
    int64_t inner_batch; /* default: batch */

    void *q;
    int64_t q_row_stride, q_batch_stride;
    void *scale;
    int64_t scale_row_stride, scale_batch_stride;

    const float *global_scale; /* nvfp4, fp8-tensor. NULL: quantizing computes one, and dequantizing uses 1 */
    float *global_scale_out;   /* receives the one used; optional when global_scale is given */
    const float *scale_ub;     /* fp8-row, optional: bounds each row's amax; positive and finite */
    const void *valid_rows;    /* fp8-row, optional: a count for each matrix, past which rows count as zeros */
    int64_t valid_rows_bytes;  /* of one count: 4 (default) or 8 */

    void *workspace; /* aligned to 256 bytes; may hold garbage */
    size_t workspace_bytes;

    const void *zero; /* with `zeros`, as b_zero in tilejit_gemm_args */
    int64_t zero_row_stride, zero_batch_stride;
} tilejit_quantize_args;

TILEJIT_API tilejit_status tilejit_plan_quantize(tilejit_context *context, const tilejit_quantize *quantize,
                                                 const tilejit_plan_options *options, tilejit_plan **plan);
TILEJIT_API tilejit_status tilejit_execute_quantize(const tilejit_plan *plan, const tilejit_quantize_args *args,
                                                    void *stream);
TILEJIT_API tilejit_status tilejit_reference_quantize(const tilejit_quantize *quantize,
                                                      const tilejit_quantize_args *args);

/* x = element · scale · global scale, rounded once to `from`. */
TILEJIT_API tilejit_status tilejit_plan_dequantize(tilejit_context *context, const tilejit_quantize *quantize,
                                                   const tilejit_plan_options *options, tilejit_plan **plan);
TILEJIT_API tilejit_status tilejit_execute_dequantize(const tilejit_plan *plan, const tilejit_quantize_args *args,
                                                      void *stream);
TILEJIT_API tilejit_status tilejit_reference_dequantize(const tilejit_quantize *quantize,
                                                        const tilejit_quantize_args *args);

/* ---- Buffer sizes and layouts, for one packed matrix of `rows` × `k` in host memory ---- */

TILEJIT_API tilejit_status tilejit_element_bytes(tilejit_format format, int64_t rows, int64_t k, int64_t *bytes);

/* Refuses int4, which has 2 bytes to each group_size elements. */
TILEJIT_API tilejit_status tilejit_scale_bytes(tilejit_format format, tilejit_scale_layout layout, int64_t rows,
                                               int64_t k, int64_t *bytes);

/* The buffers may not overlap. Padding is written as zeros. */
TILEJIT_API tilejit_status tilejit_convert_scales(tilejit_format format, int64_t rows, int64_t k,
                                                  tilejit_scale_layout from_layout, const void *from,
                                                  tilejit_scale_layout to_layout, void *to);
TILEJIT_API tilejit_status tilejit_convert_weights(tilejit_format format, int64_t rows, int64_t k,
                                                   tilejit_weight_layout from_layout, const void *from,
                                                   tilejit_weight_layout to_layout, void *to);

#ifdef __cplusplus
}
#endif
#endif
