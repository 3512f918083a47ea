# A GPU and its compiler, emulated on the CPU, and the tests that run on them. See docs/developing.md.

# Kernels are compiled with GCC's hooks for sanitizers, and threads switch with its built-in setjmp.
find_program(GXX g++)
if(GXX)
    enable_language(CXX)
endif()
if(NOT CMAKE_CXX_COMPILER_ID STREQUAL GNU)
    add_test(NAME emulated COMMAND ${CMAKE_COMMAND} -E echo "SKIPPED: the emulator needs g++")
    set_tests_properties(emulated PROPERTIES LABELS emulated SKIP_REGULAR_EXPRESSION SKIPPED)
    return()
endif()

# ---- The stand-ins for libcuda and libnvrtc ----

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/gpu)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
get_directory_property(options COMPILE_OPTIONS)
list(TRANSFORM options REPLACE "^-W.*-prototypes$" "$<$<COMPILE_LANGUAGE:C>:\\0>")
set_directory_properties(PROPERTIES COMPILE_OPTIONS "${options}")
include_directories(.)

file(GLOB machine CONFIGURE_DEPENDS machine/*.cpp)
add_library(emulated_driver SHARED driver.cpp ${machine})
set_target_properties(emulated_driver PROPERTIES OUTPUT_NAME cuda SUFFIX .so.1)
target_include_directories(emulated_driver PRIVATE .. ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
# Shadow stacks do not know of fibers.
target_compile_options(emulated_driver PRIVATE -O3 -fno-semantic-interposition -fcf-protection=none)
target_link_libraries(emulated_driver PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
target_link_options(emulated_driver PRIVATE LINKER:-Bsymbolic-functions)

add_library(emulated_checks STATIC device/checks.cpp)
target_compile_options(emulated_checks PRIVATE -O2 -fno-plt)

add_library(emulated_compiler SHARED compiler.cpp machine/host.cpp)
set_target_properties(emulated_compiler PROPERTIES OUTPUT_NAME nvrtc)
target_compile_options(emulated_compiler PRIVATE -O0) # <regex> is slow to optimize, and g++ does the work
target_compile_definitions(emulated_compiler PRIVATE
    HOST_COMPILER="${CMAKE_CXX_COMPILER}" DEVICE_FOLDER="${CMAKE_CURRENT_SOURCE_DIR}/device"
    CHECKS_LIBRARY="$<TARGET_FILE:emulated_checks>" DRIVER_LIBRARY="$<TARGET_FILE:emulated_driver>")
add_dependencies(emulated_compiler emulated_driver emulated_checks)
configure_file(emulate emulate COPYONLY)

# ---- The tests ----

add_executable(emulated_product product.c calls.c)
add_executable(emulated_tables test_tables.c calls.c)
foreach(program emulated_product emulated_tables)
    target_link_libraries(${program} PRIVATE gpu_support)
    add_dependencies(${program} emulated_compiler)
endforeach()

# usage: add_emulated_test(NAME PROGRAM [VARIABLE=VALUE...])
function(add_emulated_test name program)
    add_test(NAME emulated_${name} COMMAND ${CMAKE_CURRENT_BINARY_DIR}/emulate $<TARGET_FILE:${program}>
             WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
    set_tests_properties(emulated_${name} PROPERTIES LABELS emulated ENVIRONMENT "${ARGN}")
endfunction()

add_emulated_test(tables emulated_tables)
set_tests_properties(emulated_tables PROPERTIES COST 1000) # the longest starts first

# The GPU's own tests, with fewer draws.
add_emulated_test(fast gpu_products CK_RUN_CASE=fast TILEJIT_TEST_COUNT=12)
add_emulated_test(switches gpu_products CK_RUN_CASE=switches TILEJIT_TEST_COUNT=12)
add_emulated_test(swapped gpu_products CK_RUN_CASE=swapped TILEJIT_TEST_COUNT=12)
add_emulated_test(small_groups gpu_products CK_RUN_CASE=small_groups TILEJIT_TEST_COUNT=8)
add_emulated_test(reordering gpu_products CK_RUN_CASE=reordering TILEJIT_TEST_COUNT=8)
add_emulated_test(plans gpu_products CK_RUN_CASE=plans TILEJIT_TEST_COUNT=4)
add_emulated_test(no_workspace gpu_products CK_RUN_CASE=no_workspace)
add_emulated_test(routings gpu_products CK_RUN_CASE=routings TILEJIT_TEST_COUNT=4)
add_emulated_test(invariance gpu_invariance TILEJIT_TEST_COUNT=8 TILEJIT_TEST_BUDGET=2000000)
add_emulated_test(masked gpu_masked TILEJIT_TEST_COUNT=8 TILEJIT_TEST_BUDGET=2000000)
add_emulated_test(released released_caller)
add_emulated_test(wide gpu_numerics CK_RUN_CASE=wide TILEJIT_TEST_COUNT=2)
add_emulated_test(stray_rows gpu_stray_rows)
add_emulated_test(stream_k gpu_stream_k EMULATOR_SMS=7)
add_emulated_test(prepare gpu_prepare)
add_emulated_test(without_k gpu_sizes CK_RUN_CASE=without_k)
set(quantizing CK_RUN_CASE=seeded_shapes_strides_layouts_and_tiles_write_only_their_bytes)
add_emulated_test(quantize gpu_quantizers ${quantizing} TILEJIT_TEST_COUNT=1)
add_emulated_test(dequantize gpu_quantizers CK_RUN_CASE=dequantizing_any_bytes_rounds_once TILEJIT_TEST_COUNT=1)

# With these two, a block of `route` gets more choices than it has threads.
add_emulated_test(experts gpu_experts EMULATOR_SMS=2 TILEJIT_TEST_BUDGET=2200000)

# Before sm_89 there are no FP8 conversions, and before sm_90 no clusters.
add_emulated_test(quantize_sm_80 gpu_quantizers ${quantizing} TILEJIT_TEST_COUNT=1 EMULATOR_CAPABILITY=80)
add_emulated_test(direct_sm_80 gpu_products CK_RUN_CASE=direct TILEJIT_TEST_COUNT=8 EMULATOR_CAPABILITY=80)

if(PYTEST)
    add_test(NAME emulated_emulator COMMAND ${PYTEST} -q tests/emulated WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
    set_tests_properties(emulated_emulator PROPERTIES
        LABELS emulated ENVIRONMENT TILEJIT_BUILD_DIR=${PROJECT_BINARY_DIR})
endif()
