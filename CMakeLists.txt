cmake_minimum_required(VERSION 3.22)

file(STRINGS include/tilejit/tilejit.h version_lines REGEX "^#define TILEJIT_VERSION_")
string(REGEX MATCHALL "[0-9]+" version_parts "${version_lines}")
list(JOIN version_parts . version)
project(tilejit VERSION ${version} LANGUAGES NONE DESCRIPTION "FP4, FP8 and INT4 matrix products, compiled at first use")

include(CMakeDependentOption)
option(TILEJIT_COMMAND "Build the tilejit command, which needs Jansson and PCRE2" ${PROJECT_IS_TOP_LEVEL})
cmake_dependent_option(TILEJIT_TESTS "Build the tests, which need Check" ${PROJECT_IS_TOP_LEVEL} TILEJIT_COMMAND OFF)
option(TILEJIT_EMULATOR "With the tests, build the emulated GPU, which needs g++" ON)
option(TILEJIT_EXAMPLES "Build the examples" ${PROJECT_IS_TOP_LEVEL})
option(TILEJIT_INSTALL "Add install rules" ${PROJECT_IS_TOP_LEVEL})
option(TILEJIT_STATIC_DEPENDENCIES "Link libyaml, Jansson, PCRE2 and Check statically" OFF)
option(TILEJIT_FUZZ "Link the fuzz targets with libFuzzer, as the fuzz preset does" OFF)
option(TILEJIT_WERROR "Treat warnings as errors" OFF)

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
include(cmake/dependencies.cmake)

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ${PROJECT_IS_TOP_LEVEL})
add_compile_definitions(_GNU_SOURCE)
# The reference quantizers round each fp32 operation on its own, so nothing may be fused.
add_compile_options(-Wall -Wextra -Wpedantic -Wshadow -Wstrict-prototypes -Wmissing-prototypes -ffp-contract=off
                    $<$<BOOL:${TILEJIT_WERROR}>:-Werror>)

# ---- The library ----

file(GLOB_RECURSE embedded CONFIGURE_DEPENDS templates/* configs/*)
# The list changes when a file is removed, which no file's time would show.
file(CONFIGURE OUTPUT embedded_files.list CONTENT "${embedded}")
add_custom_command(OUTPUT embedded_files.c VERBATIM
    DEPENDS ${embedded} ${PROJECT_BINARY_DIR}/embedded_files.list cmake/embed.cmake
    COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR} -DOUTPUT=embedded_files.c
            -P ${PROJECT_SOURCE_DIR}/cmake/embed.cmake)

# src/tuning/search starts processes and handles signals, which a library must not do. It is part of the command.
file(GLOB library_sources CONFIGURE_DEPENDS
     src/support/*.c src/format/*.c src/codegen/*.c src/codegen/families/*.c src/runtime/*.c src/tuning/*.c)
add_library(tilejit_objects OBJECT ${library_sources} embedded_files.c)
target_include_directories(tilejit_objects PRIVATE include src .)
target_include_directories(tilejit_objects SYSTEM PRIVATE ${YAML_INCLUDE_DIR} ${XXHASH_INCLUDE_DIR})

add_library(tilejit_static STATIC $<TARGET_OBJECTS:tilejit_objects>)
add_library(tilejit_shared SHARED $<TARGET_OBJECTS:tilejit_objects>)
foreach(library tilejit_static tilejit_shared)
    set_target_properties(${library} PROPERTIES OUTPUT_NAME tilejit)
    target_include_directories(${library} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
    target_link_libraries(${library} PRIVATE $<BUILD_INTERFACE:${YAML_LIBRARY}> $<INSTALL_INTERFACE:yaml>
                          Threads::Threads ${CMAKE_DL_LIBS} m)
endforeach()
set_target_properties(tilejit_static PROPERTIES EXPORT_NAME static)
set_target_properties(tilejit_shared PROPERTIES
    EXPORT_NAME tilejit VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})
# A static libyaml's symbols stay inside, where they cannot meet the program's own copy.
target_link_options(tilejit_shared PRIVATE LINKER:--exclude-libs,ALL)
add_library(tilejit::tilejit ALIAS tilejit_shared)
add_library(tilejit::static ALIAS tilejit_static)

# ---- The command, examples, tests and installation ----

if(TILEJIT_COMMAND)
    # All of the command but main, so that tests can link its parts.
    file(GLOB command_sources CONFIGURE_DEPENDS src/model/*.c src/tuning/search/*.c src/cli/*.c)
    list(FILTER command_sources EXCLUDE REGEX "/main\\.c$")
    add_library(tilejit_commands STATIC ${command_sources})
    target_include_directories(tilejit_commands PUBLIC src .)
    target_include_directories(tilejit_commands SYSTEM PUBLIC ${JANSSON_INCLUDE_DIR} PRIVATE ${PCRE2_INCLUDE_DIR})
    target_link_libraries(tilejit_commands PUBLIC tilejit_static ${JANSSON_LIBRARY} ${PCRE2_LIBRARY})
    add_executable(tilejit src/cli/main.c)
    target_link_libraries(tilejit PRIVATE tilejit_commands)
endif()

if(TILEJIT_EXAMPLES)
    file(GLOB examples CONFIGURE_DEPENDS examples/*.c)
    foreach(source IN LISTS examples)
        get_filename_component(name ${source} NAME_WE)
        add_executable(example_${name} ${source})
        set_target_properties(example_${name} PROPERTIES OUTPUT_NAME ${name} RUNTIME_OUTPUT_DIRECTORY examples)
        target_link_libraries(example_${name} PRIVATE tilejit::static ${CMAKE_DL_LIBS} m)
    endforeach()
endif()

if(TILEJIT_TESTS)
    enable_testing()
    add_subdirectory(tests)
    foreach(name host_time serve)
        add_executable(${name} benchmarks/${name}.c)
        set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY benchmarks)
        target_link_libraries(${name} PRIVATE tilejit_commands)
    endforeach()
    add_subdirectory(benchmarks/costs)
endif()

if(TILEJIT_INSTALL)
    include(cmake/install.cmake)
endif()

# In a wheel, which cannot hold the links of a versioned library.
if(SKBUILD)
    install(PROGRAMS $<TARGET_FILE:tilejit_shared> DESTINATION tilejit/native RENAME libtilejit.so)
    install(TARGETS tilejit DESTINATION tilejit/native)
endif()
