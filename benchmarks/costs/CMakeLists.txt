# The tools that refit the cost model; docs/developing.md describes them.
add_executable(collect_timings collect.c draw.c timings_file.c)
target_link_libraries(collect_timings PRIVATE tilejit_commands)

add_library(cost_model MODULE cost_model.c)
target_include_directories(cost_model PRIVATE ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR})
target_link_libraries(cost_model PRIVATE tilejit_static)

set_target_properties(collect_timings cost_model PROPERTIES
    RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/benchmarks LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/benchmarks)
