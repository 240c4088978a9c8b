file(GLOB_RECURSE core_sources CONFIGURE_DEPENDS *.cpp)
list(FILTER core_sources EXCLUDE REGEX "/EmulatorDriver\\.cpp$")
add_library(attn_emulator_core STATIC ${core_sources})
target_include_directories(attn_emulator_core PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
# A register is read at whatever width an instruction says, and an unfused PTX
# product must stay unfused.
target_compile_options(attn_emulator_core PRIVATE
  -march=x86-64-v3 -fno-strict-aliasing -ffp-contract=off -fno-math-errno)

add_library(attn_emulator SHARED EmulatorDriver.cpp)
target_link_libraries(attn_emulator PRIVATE attn_emulator_core attn_driver)
target_link_options(attn_emulator PRIVATE
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
set_target_properties(attn_emulator_core attn_emulator PROPERTIES
  CXX_VISIBILITY_PRESET hidden)
