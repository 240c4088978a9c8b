# What `cmake --install` installs.

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(package ${CMAKE_INSTALL_LIBDIR}/cmake/attnc)
set(sources ${PROJECT_SOURCE_DIR}/runtime/include)
set_target_properties(attn_runtime PROPERTIES EXPORT_NAME runtime
  INTERFACE_INCLUDE_DIRECTORIES $<BUILD_INTERFACE:${sources}>)
add_library(attnc::runtime ALIAS attn_runtime)
file(RELATIVE_PATH package_to_includes
  ${CMAKE_INSTALL_FULL_LIBDIR}/cmake/attnc ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(${CMAKE_CURRENT_LIST_DIR}/attncConfig.cmake.in attncConfig.cmake @ONLY)
write_basic_package_version_file(attncConfigVersion.cmake
  COMPATIBILITY SameMajorVersion)

install(TARGETS attn_runtime EXPORT attncRuntime COMPONENT runtime
  INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY ${sources}/ TYPE INCLUDE COMPONENT runtime)
install(EXPORT attncRuntime NAMESPACE attnc::
  DESTINATION ${package} COMPONENT runtime)
install(FILES
  ${PROJECT_BINARY_DIR}/attncConfig.cmake
  ${PROJECT_BINARY_DIR}/attncConfigVersion.cmake
  DESTINATION ${package} COMPONENT runtime)
install(TARGETS attn_emulator COMPONENT tools)

if(ATTN_BUILD_COMPILER)
  set_target_properties(attn-compile attn-lsp-server attn-opt attn-run PROPERTIES
    INSTALL_RPATH $ORIGIN/../${CMAKE_INSTALL_LIBDIR}
    INSTALL_RPATH_USE_LINK_PATH ON)
  install(TARGETS attn-compile COMPONENT compiler)
  install(TARGETS attn-lsp-server attn-opt attn-run COMPONENT tools)
  if(SKBUILD)
    install(TARGETS attn-opt attn-run COMPONENT python)
  endif()

  set_target_properties(attn_compiler PROPERTIES EXPORT_NAME dialect)
  target_compile_features(attn_compiler INTERFACE cxx_std_20)
  target_link_libraries(attn_compiler INTERFACE
    "$<INSTALL_INTERFACE:lldELF;MLIR;LLVM>")
  install(TARGETS attn_bundle attn_compiler EXPORT attncDialect COMPONENT dialect
    INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
  install(EXPORT attncDialect NAMESPACE attnc::
    DESTINATION ${package} COMPONENT dialect)
  # KernelCode.h would need the bundle's generated reader, and so FlatBuffers.
  install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/attn ${PROJECT_BINARY_DIR}/include/attn
    TYPE INCLUDE COMPONENT dialect
    FILES_MATCHING REGEX "\\.(def|h|h\\.inc|td)$"
    REGEX "/(CMakeFiles|KernelCode\\.h|reference)$" EXCLUDE)
endif()
