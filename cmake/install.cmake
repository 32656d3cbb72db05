# Install rules, the find_package and pkg-config files, and the CPack archive. All of it may be moved as a whole.
include(CMakePackageConfigHelpers)

set(config_dir "${CMAKE_INSTALL_LIBDIR}/cmake/hostattn")
install(DIRECTORY include/hostattn TYPE INCLUDE)
install(FILES LICENSE DESTINATION "${CMAKE_INSTALL_DATADIR}/doc/hostattn")
install(TARGETS hostattn hostattn_kernels hostattn_c EXPORT hostattn-targets)
install(EXPORT hostattn-targets NAMESPACE hostattn:: DESTINATION "${config_dir}")
write_basic_package_version_file(hostattn-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES cmake/hostattn-config.cmake "${PROJECT_BINARY_DIR}/hostattn-config-version.cmake"
        DESTINATION "${config_dir}")

file(RELATIVE_PATH pc_includedir "${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig" "${CMAKE_INSTALL_FULL_INCLUDEDIR}")
list(TRANSFORM HOSTATTN_WITHOUT PREPEND " -DHOSTATTN_NO_" OUTPUT_VARIABLE pc_definitions)
list(JOIN pc_definitions "" pc_definitions)
configure_file(cmake/hostattn.pc.in hostattn.pc @ONLY)
install(FILES "${PROJECT_BINARY_DIR}/hostattn.pc" DESTINATION "${CMAKE_INSTALL_LIBDIR}/pkgconfig")

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR TGZ)
  set(CPACK_SOURCE_GENERATOR TGZ)
  set(CPACK_SOURCE_IGNORE_FILES "^${PROJECT_SOURCE_DIR}/build/" "/[.]git/" "/__pycache__/")
  set(CPACK_PACKAGE_FILE_NAME "hostattn-${PROJECT_VERSION}-${CMAKE_SYSTEM_NAME}-${CMAKE_SYSTEM_PROCESSOR}")
  set(CPACK_RESOURCE_FILE_LICENSE "${PROJECT_SOURCE_DIR}/LICENSE")
  set(CPACK_VERBATIM_VARIABLES ON)
  include(CPack)
endif()
