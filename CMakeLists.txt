cmake_minimum_required(VERSION 3.22)
project(tilejit VERSION 0.1.0 LANGUAGES C)

option(TILEJIT_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(TILEJIT_STATIC_DEPENDENCIES "Link libyaml, Jansson and Check statically" OFF)
option(TILEJIT_WERROR "Treat warnings as errors" OFF)

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
add_compile_definitions(_GNU_SOURCE)
# The reference quantizers round each fp32 operation on its own, so nothing may be fused.
add_compile_options(-Wall -Wextra -Wpedantic -Wshadow -Wstrict-prototypes -Wmissing-prototypes -ffp-contract=off
                    $<$<BOOL:${TILEJIT_WERROR}>:-Werror>)

find_package(Threads REQUIRED)
if(TILEJIT_STATIC_DEPENDENCIES)
    set(CMAKE_FIND_LIBRARY_SUFFIXES .a)
endif()
find_library(YAML_LIBRARY yaml REQUIRED)
find_library(JANSSON_LIBRARY jansson REQUIRED)

file(GLOB_RECURSE embedded CONFIGURE_DEPENDS templates/* configs/*)
add_custom_command(OUTPUT embedded_files.c DEPENDS ${embedded} cmake/embed.cmake VERBATIM
    COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR} -DOUTPUT=embedded_files.c -P ${PROJECT_SOURCE_DIR}/cmake/embed.cmake)

file(GLOB library_sources CONFIGURE_DEPENDS src/support/*.c src/format/*.c src/codegen/*.c src/runtime/*.c)
add_library(tilejit_objects OBJECT ${library_sources} embedded_files.c)
target_include_directories(tilejit_objects PUBLIC include src .)

add_library(tilejit_static STATIC $<TARGET_OBJECTS:tilejit_objects>)
add_library(tilejit_shared SHARED $<TARGET_OBJECTS:tilejit_objects>)
foreach(library tilejit_static tilejit_shared)
    set_target_properties(${library} PROPERTIES OUTPUT_NAME tilejit)
    target_include_directories(${library} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
    target_link_libraries(${library} PRIVATE ${YAML_LIBRARY} Threads::Threads ${CMAKE_DL_LIBS} m)
endforeach()

# All of the command but main, so that tests can link its parts.
file(GLOB command_sources CONFIGURE_DEPENDS src/cli/*.c)
list(FILTER command_sources EXCLUDE REGEX "/main\\.c$")
add_library(tilejit_commands STATIC ${command_sources})
target_include_directories(tilejit_commands PUBLIC src)
target_link_libraries(tilejit_commands PUBLIC tilejit_static ${JANSSON_LIBRARY})
add_executable(tilejit src/cli/main.c)
target_link_libraries(tilejit PRIVATE tilejit_commands)

if(TILEJIT_TESTS)
    enable_testing()
    add_subdirectory(tests)
endif()
