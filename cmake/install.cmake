# What `cmake --install` puts under a prefix. No installed file names the prefix, so the tree can be moved.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

install(TARGETS tilejit_shared tilejit_static EXPORT tilejit INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY include/tilejit TYPE INCLUDE)
install(FILES LICENSE TYPE DOC)
if(TILEJIT_COMMAND)
    install(TARGETS tilejit)
endif()

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/tilejit)
install(EXPORT tilejit NAMESPACE tilejit:: FILE tilejit-targets.cmake DESTINATION ${package_dir})
write_basic_package_version_file(tilejit-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES cmake/tilejit-config.cmake ${PROJECT_BINARY_DIR}/tilejit-config-version.cmake DESTINATION ${package_dir})

file(RELATIVE_PATH pkgconfig_to_headers ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/tilejit.pc.in tilejit.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/tilejit.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
