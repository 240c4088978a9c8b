# What `cmake --install` installs. find_package(attnc) then gives attnc::runtime.

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(package ${CMAKE_INSTALL_LIBDIR}/cmake/attnc)
set(sources ${PROJECT_SOURCE_DIR}/runtime/include)
set_target_properties(attn_runtime PROPERTIES EXPORT_NAME runtime
  INTERFACE_INCLUDE_DIRECTORIES $<BUILD_INTERFACE:${sources}>)
add_library(attnc::runtime ALIAS attn_runtime)
write_basic_package_version_file(attncConfigVersion.cmake
  COMPATIBILITY SameMajorVersion)

install(TARGETS attn_runtime EXPORT attnc COMPONENT runtime
  INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY ${sources}/ TYPE INCLUDE COMPONENT runtime)
install(EXPORT attnc NAMESPACE attnc:: FILE attncConfig.cmake
  DESTINATION ${package} COMPONENT runtime)
install(FILES ${PROJECT_BINARY_DIR}/attncConfigVersion.cmake
  DESTINATION ${package} COMPONENT runtime)
install(TARGETS attn_emulator COMPONENT tools)

if(ATTN_BUILD_COMPILER)
  set_target_properties(attn-compile attn-lsp-server attn-opt attn-run PROPERTIES
    INSTALL_RPATH $ORIGIN/../${CMAKE_INSTALL_LIBDIR}
    INSTALL_RPATH_USE_LINK_PATH ON)
  install(TARGETS attn-compile COMPONENT compiler)
  install(TARGETS attn-lsp-server attn-opt attn-run COMPONENT tools)
endif()
