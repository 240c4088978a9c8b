file(GLOB_RECURSE sources CONFIGURE_DEPENDS */*.cpp)
list(FILTER sources EXCLUDE REGEX "/Precompiled\\.cpp$")

add_library(attn_compiler STATIC ${sources})
target_link_libraries(attn_compiler PUBLIC attn_bundle)
attn_use_mlir(attn_compiler)
set_property(SOURCE Target/Compiler.cpp
  PROPERTY COMPILE_DEFINITIONS ATTN_VERSION="${PROJECT_VERSION}")

# The built-in tuning table, as a string literal.
file(READ Scheduling/tuning.json tuning)
file(CONFIGURE OUTPUT BuiltInTuning.inc CONTENT "R\"json(@tuning@)json\"\n" @ONLY)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS Scheduling/tuning.json)
set_property(SOURCE Scheduling/TuningTable.cpp
  PROPERTY INCLUDE_DIRECTORIES ${CMAKE_CURRENT_BINARY_DIR})
