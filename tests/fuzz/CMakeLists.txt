# Each target reads one kind of file. Its seeds are the project's own files of that kind and those in seeds/NAME, where
# an input that found a fault is kept. Every build replays them as a test. With the fuzz preset, building the target
# run_fuzz_NAME fuzzes for TILEJIT_FUZZ_SECONDS.
set(TILEJIT_FUZZ_SECONDS 60 CACHE STRING "How long run_fuzz_NAME fuzzes")

function(add_fuzz_target name)
    list(TRANSFORM ARGN PREPEND ${PROJECT_SOURCE_DIR}/)
    file(GLOB seeds CONFIGURE_DEPENDS ${ARGN} seeds/${name}/*)
    add_executable(fuzz_${name} fuzz_${name}.c fuzz.c $<$<NOT:$<BOOL:${TILEJIT_FUZZ}>>:replay.c>)
    target_include_directories(fuzz_${name} SYSTEM PRIVATE ${XXHASH_INCLUDE_DIR})
    target_link_libraries(fuzz_${name} PRIVATE tilejit_commands)
    add_test(NAME fuzz_${name} COMMAND fuzz_${name} ${seeds})
    set_tests_properties(fuzz_${name} PROPERTIES LABELS fuzz)
    if(TILEJIT_FUZZ)
        target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
        list(JOIN seeds , seed_list)
        add_custom_target(run_fuzz_${name} USES_TERMINAL VERBATIM
            COMMAND ${CMAKE_COMMAND} -E make_directory corpus/${name}
            COMMAND fuzz_${name} corpus/${name} -seed_inputs=${seed_list} -artifact_prefix=${name}- -max_len=8192
                    -timeout=10 -max_total_time=${TILEJIT_FUZZ_SECONDS})
    endif()
endfunction()

add_fuzz_target(problems benchmarks/workloads/*)
add_fuzz_target(tiles examples/tiles/* configs/spaces/* configs/tiles.yaml)
add_fuzz_target(tuning tests/data/tuning-v1.yaml)
add_fuzz_target(cache tests/data/cache-format-1/*)
add_fuzz_target(safetensors tests/data/vectors/*-m0.safetensors tests/data/vectors/*-one-block-kn.safetensors
                tests/data/vectors/*-nan-elements.safetensors tests/data/vectors/quantize-*-4d-bf16.safetensors)
add_fuzz_target(models tests/data/models/*/config.json tests/data/checkpoints/*/config.json)
