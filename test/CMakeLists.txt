add_subdirectory(emulator)
add_subdirectory(runtime)
if(ATTN_BUILD_FUZZERS)
  add_subdirectory(fuzz)
endif()

if(NOT ATTN_BUILD_COMPILER)
  return()
endif()

find_program(ATTN_LIT NAMES lit llvm-lit HINTS ${LLVM_TOOLS_BINARY_DIR} REQUIRED)
configure_file(lit.site.cfg.py.in lit.site.cfg.py @ONLY)

set(lit ${ATTN_LIT} --succinct --verbose ${CMAKE_CURRENT_BINARY_DIR})
add_custom_target(check-attn COMMAND ${lit} USES_TERMINAL
  COMMENT "Running the lit tests")
get_directory_property(tools DIRECTORY ${PROJECT_SOURCE_DIR}/tools
  BUILDSYSTEM_TARGETS)
add_dependencies(check-attn ${tools} attn_emulator)
add_test(NAME lit COMMAND ${lit})
