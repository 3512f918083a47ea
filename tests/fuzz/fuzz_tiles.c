/* Tile configs and search spaces. A tile prints as it parses, and is either refused or fits the GPU. */
#include "fuzz.h"

#include <string.h>

static const char workload_text[] = "problems:\n"
                                    "- {a: bf16, b: [nvfp4, mxfp4], prepare: [no, yes], m: 8, n: 4096, k: 4096}\n"
                                    "- {a: nvfp4, b: nvfp4, scales: 128x4, m: [1, 300], n: 200, k: 1024}\n"
                                    "- {a: f16, quantize_a: fp8-row, b: mxfp4, groups: 8, m: 70, n: 512, k: 2880}\n"
                                    "- {op: quantize, a: bf16, to: [nvfp4, fp8-row], m: 100, k: 4096}\n";

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    static tj_workload workload;
    if (!workload.count) REQUIRE(!tj_workload_load(&workload, as_file(workload_text, strlen(workload_text)), NULL));

    tj_tile tile, again;
    tj_tiles space = {0};
    const bool single = accepted(tj_tile_parse("tile", (const char *)bytes, size, &tile, NULL));
    const bool listed = accepted(tj_space_parse("space", (const char *)bytes, size, &space));
    if (listed && space.count && !single) tile = space.tiles[space.count - 1];
    if (single || (listed && space.count)) {
        tj_buffer text = {0};
        tj_tile_print(&tile, &text);
        if (strcmp(text.data, "{}") != 0) {
            REQUIRE(tj_tile_parse("again", text.data, text.size, &again, NULL) == TILEJIT_OK);
            REQUIRE(memcmp(&tile, &again, sizeof tile) == 0);
        }
        tj_buffer_free(&text);
        for (int i = 0; i < workload.count; ++i)
            select_and_generate((tj_selector){.tile = &tile}, &workload.problems[i]);
    }
    tj_tiles_free(&space);
    return 0;
}
