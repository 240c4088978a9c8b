file(GLOB_RECURSE sources CONFIGURE_DEPENDS */*.cpp)
list(FILTER sources EXCLUDE REGEX "/Precompiled\\.cpp$")

add_library(attn_compiler STATIC ${sources})
target_link_libraries(attn_compiler PUBLIC attn_bundle)
attn_use_mlir(attn_compiler)
set_property(SOURCE Target/Compiler.cpp
  PROPERTY COMPILE_DEFINITIONS ATTN_VERSION="${PROJECT_VERSION}")
