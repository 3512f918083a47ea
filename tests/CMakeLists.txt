# Each tests/unit/test_*.c and tests/gpu/test_*.c is a program that defines test_suite(); see support/testing.h.
# Other C files in those folders are helpers that their programs share. Tests run from the repository's root.
# A unit test that starts threads gets the label `threads`, which CI runs under ThreadSanitizer.
find_library(SUBUNIT_LIBRARY subunit)
set(check_libraries ${CHECK_LIBRARY} $<$<BOOL:${SUBUNIT_LIBRARY}>:${SUBUNIT_LIBRARY}> rt m Threads::Threads)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

add_library(fake_cuda SHARED fakes/fake_cuda.c)
set_target_properties(fake_cuda PROPERTIES OUTPUT_NAME cuda SUFFIX .so.1)
add_library(fake_nvrtc SHARED fakes/fake_nvrtc.c)
add_library(hollow_nvrtc SHARED fakes/hollow_nvrtc.c)
foreach(fake fake_cuda fake_nvrtc hollow_nvrtc)
    set_target_properties(${fake} PROPERTIES LIBRARY_OUTPUT_DIRECTORY fakes)
    target_include_directories(${fake} PRIVATE . ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
    target_link_libraries(${fake} PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
endforeach()

foreach(kind unit gpu)
    file(GLOB programs CONFIGURE_DEPENDS ${kind}/test_*.c)
    file(GLOB helpers CONFIGURE_DEPENDS ${kind}/*.c)
    list(FILTER helpers EXCLUDE REGEX "/test_[^/]*$")
    add_library(${kind}_support STATIC support/main.c support/testing.c support/kernels.c ${helpers})
    target_compile_definitions(${kind}_support PRIVATE NEEDS_GPU=$<STREQUAL:${kind},gpu>)
    target_include_directories(${kind}_support PUBLIC support .)
    target_link_libraries(${kind}_support PUBLIC tilejit_commands ${check_libraries})
    foreach(source IN LISTS programs)
        get_filename_component(name ${source} NAME_WE)
        string(REGEX REPLACE "^test" ${kind} name ${name})
        add_executable(${name} ${source})
        target_link_libraries(${name} PRIVATE ${kind}_support)
        add_test(NAME ${name} COMMAND ${name} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
        set_tests_properties(${name} PROPERTIES LABELS ${kind} SKIP_RETURN_CODE 77)
        file(STRINGS ${source} threads REGEX "pthread_create|tj_parallel_for")
        if(kind STREQUAL gpu)
            set_tests_properties(${name} PROPERTIES RESOURCE_LOCK gpu)
        elseif(threads)
            set_property(TEST ${name} APPEND PROPERTY LABELS threads)
        endif()
    endforeach()
endforeach()

add_dependencies(unit_support fake_cuda fake_nvrtc hollow_nvrtc)
# For fail_allocation in unit/faults.c.
target_link_options(unit_support PUBLIC
    LINKER:--wrap=malloc,--wrap=calloc,--wrap=realloc,--wrap=reallocarray,--wrap=strdup,--undefined=fail_allocation)

foreach(source IN LISTS examples)
    get_filename_component(name ${source} NAME_WE)
    add_test(NAME example_${name} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/support/run-example $<TARGET_FILE:example_${name}>)
    set_tests_properties(example_${name} PROPERTIES LABELS gpu SKIP_RETURN_CODE 77 RESOURCE_LOCK gpu)
endforeach()

add_executable(released_caller released/caller.c)
target_include_directories(released_caller BEFORE PRIVATE released/0.1)
target_link_libraries(released_caller PRIVATE tilejit::tilejit ${CMAKE_DL_LIBS} m)
add_test(NAME gpu_released COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/support/run-example $<TARGET_FILE:released_caller>)
set_tests_properties(gpu_released PROPERTIES LABELS gpu SKIP_RETURN_CODE 77 RESOURCE_LOCK gpu)

add_subdirectory(fuzz)

find_program(PYTEST NAMES pytest pytest-3)
if(TILEJIT_EMULATOR)
    add_subdirectory(emulated)
endif()

if(NOT PYTEST)
    message(STATUS "pytest was not found, so the tests under tests/cli will not run")
    return()
endif()

# pytest exits with 5 when it selects no test.
function(add_pytest name label)
    add_test(NAME ${name} COMMAND ${PYTEST} -q -rs ${ARGN} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
    set_tests_properties(${name} PROPERTIES LABELS ${label} ENVIRONMENT TILEJIT=$<TARGET_FILE:tilejit> SKIP_RETURN_CODE 5)
endfunction()

add_pytest(unit_structure unit tests/structure)
add_pytest(cli_released cli -m "not pytorch" tests/released)

file(GLOB scripts CONFIGURE_DEPENDS cli/test_*.py)
foreach(script IN LISTS scripts)
    get_filename_component(name ${script} NAME_WE)
    string(REGEX REPLACE "^test" cli name ${name})
    add_pytest(${name} cli -m "not gpu" ${script})
endforeach()

# Those that need a GPU run apart, so that without one they show as skipped rather than within a pass.
add_pytest(gpu_commands gpu -m gpu tests/cli)
set_tests_properties(gpu_commands PROPERTIES RESOURCE_LOCK gpu SKIP_REGULAR_EXPRESSION "\n[0-9]+ skipped")

# The package runs from python/ on this build's library. Without PyTorch, pytest selects no test.
add_pytest(python python -m "not gpu" tests/python)
add_pytest(gpu_python gpu -m gpu tests/python)
add_pytest(python_released python -m pytorch tests/released)
set_tests_properties(gpu_python PROPERTIES RESOURCE_LOCK gpu)
set_tests_properties(gpu_python python_released PROPERTIES SKIP_REGULAR_EXPRESSION "\n[0-9]+ skipped")
set_property(TEST python gpu_python python_released APPEND PROPERTY ENVIRONMENT
             PYTHONPATH=${PROJECT_SOURCE_DIR}/python TILEJIT_BUILD_DIR=${PROJECT_BINARY_DIR})

# Real engines, from an environment of their own. Some have two ranks.
add_test(NAME vllm COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/vllm/run)
set_tests_properties(vllm PROPERTIES LABELS vllm SKIP_RETURN_CODE 77 PROCESSORS 2 TIMEOUT 1800
                     ENVIRONMENT TILEJIT_BUILD_DIR=${PROJECT_BINARY_DIR})
