#include "codegen/tile_checks.h"

#include "codegen/family.h"

#include <inttypes.h>
#include <stdio.h>

enum { KIB = 1024, REGISTERS_PER_SM = 65536, MOST_REGISTERS = 255, MOST_SPLIT = 8, MOST_RESIDENT = 16 };

bool tj_check_multiple(const tj_tile *tile, int key, int multiple, int most, tj_refusal *refusal) {
    const int value = tj_tile_get(tile, key);
    if (value % multiple == 0 && value <= most) return true;
    const char *family = tj_family_name(tile->kernel);
    if (multiple == 1) return tj_refuse(refusal, key, "%s cannot take %d. Use %d or fewer.", family, value, most);
    return tj_refuse(refusal, key, "%s cannot take %d. Use a multiple of %d, up to %d.", family, value, multiple, most);
}

bool tj_check_choice(const tj_tile *tile, int key, int least, int most, tj_refusal *refusal) {
    const int value = tj_tile_get(tile, key);
    if (tj_is_power_of_two(value) && value >= least && value <= most) return true;
    if (least == most)
        return tj_refuse(refusal, key, "these formats cannot take %d. Use %d, or leave it out.", value, least);
    return tj_refuse(refusal, key, "%s cannot take %d. Use a power of two from %d to %d.", tj_family_name(tile->kernel),
                     value, least, most);
}

bool tj_check_split(const tj_gpu *gpu, const tj_tile *tile, tj_refusal *refusal) {
    if (tile->split > 1 && gpu->capability < 90)
        return tj_refuse(refusal, TJ_KEY(split), "%s has no clusters to divide K among. Use 1.", gpu->arch);
    return tj_check_multiple(tile, TJ_KEY(split), 1, MOST_SPLIT, refusal);
}

bool tj_check_whole_pieces(const tj_problem *problem, tj_family_id family, tj_refusal *refusal) {
    const char *name = tj_family_name(family), *general = tj_family_name(TJ_GENERAL_FAMILY);
    const tj_weight_layout *layout = &tj_weight_layouts[problem->b_layout];
    if (layout->transposed)
        return tj_refuse(refusal, TJ_KEY(kernel), "%s cannot read b_layout=%s. Use %s, or convert b to nk.", name,
                         layout->name, general);
    if (tj_row_bytes(problem->b, problem->k) % TJ_PIECE)
        return tj_refuse(refusal, TJ_KEY(kernel), "%s needs K to be a multiple of %d, not %" PRId64 ". Use %s.", name,
                         8 * TJ_PIECE / tj_element_bits(problem->b), problem->k, general);
    return true;
}

int tj_register_limit(int threads, int resident) {
    /* Each quarter of an SM has its own registers, and hands them out by eights. */
    const int64_t warps_per_quarter = tj_ceil_div((int64_t)threads / 32 * resident, 4);
    return (int)tj_min(REGISTERS_PER_SM / 4 / 32 / warps_per_quarter / 8 * 8, MOST_REGISTERS);
}

bool tj_check_threads(const tj_gpu *gpu, const tj_tile *tile, int threads, tj_refusal *refusal) {
    const int most = (int)tj_min(gpu->threads_per_sm / threads, MOST_RESIDENT);
    if (tile->resident <= most) return true;
    return tj_refuse(refusal, TJ_KEY(resident), "an SM of %s cannot hold %d blocks of %d threads. Use %d or fewer.",
                     gpu->arch, tile->resident, threads, most);
}

bool tj_check_registers(const tj_tile *tile, int needed, int limit, tj_refusal *refusal) {
    if (needed <= limit) return true;
    const bool crowded = tile->resident > 1 && needed <= MOST_REGISTERS;
    const char *remedy = "a smaller tile";
    if (crowded)
        remedy = "fewer resident blocks or a smaller tile";
    else if (limit == MOST_REGISTERS)
        remedy = "more warps or a smaller tile";
    return tj_refuse(refusal, crowded ? TJ_KEY(resident) : TJ_KEY(warps),
                     "%d×%d on %d warps needs about %d registers to a thread, and there are %d. Use %s.", tile->block_m,
                     tile->block_n, tile->warps, needed, limit, remedy);
}

int tj_shared_limit(const tj_gpu *gpu, const tj_tile *tile) {
    /* The system takes a KiB for each block. */
    return (int)tj_min(gpu->shared_per_block, gpu->shared_per_sm / tile->resident - KIB);
}

bool tj_check_stages_fit(const tj_gpu *gpu, const tj_tile *tile, int least_stages, int64_t stage_bytes,
                         int64_t other_bytes, tj_refusal *refusal) {
    const int limit = tj_shared_limit(gpu, tile);
    const int64_t fitting = (limit - other_bytes) / stage_bytes;
    if (tile->stages <= fitting) return true;
    if (!refusal) return false;

    const bool fewer_would_do = fitting >= least_stages;
    char remedy[32] = "a smaller tile";
    if (fewer_would_do) (void)snprintf(remedy, sizeof remedy, "%d%s", (int)fitting, fitting > 1 ? " or fewer" : "");
    return tj_refuse(refusal, fewer_would_do ? TJ_KEY(stages) : TJ_KEY(block_k),
                     "%d stages of %d×%d×%d need %" PRId64 " KiB of shared memory; %s has %d KiB%s. Use %s.",
                     tile->stages, tile->block_m, tile->block_n, tile->block_k,
                     tj_ceil_div(tile->stages * stage_bytes + other_bytes, KIB), gpu->arch, limit / KIB,
                     tile->resident > 1 ? " for each resident block" : "", remedy);
}
