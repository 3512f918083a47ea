// The pass before a FAST wgmma that rounds weights which are not prepared. Prepared ones bring their peaks along.

#include "formats/peaks.cuh"
#include "ptx/sync.cuh"

extern "C" __global__
__launch_bounds__(THREADS) void tilejit_find_peaks(const __grid_constant__ tj_peaks_parameters p) {
    let_next_kernel_start();
    wait_for_earlier_kernels();
    find_peaks(p);
}
