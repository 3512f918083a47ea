# find_package(tilejit) gives tilejit::tilejit (shared) and tilejit::static, which also links libyaml.
include(CMakeFindDependencyMacro)
find_dependency(Threads)
include(${CMAKE_CURRENT_LIST_DIR}/tilejit-targets.cmake)
