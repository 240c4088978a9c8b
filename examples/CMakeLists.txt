# This folder is also a project of its own, which uses an installed runtime.
if(NOT TARGET attnc::runtime)
  cmake_minimum_required(VERSION 3.25)
  project(attnc_examples LANGUAGES C)
  find_package(attnc 0.1 REQUIRED)
endif()

add_executable(run_decode run_decode.c)
target_link_libraries(run_decode PRIVATE attnc::runtime)

# dialect/ links an installed compiler. Here it is only kept compiling.
if(TARGET attn_compiler AND ATTN_BUILD_TESTS)
  add_library(build_decode OBJECT dialect/BuildDecode.cpp)
  attn_use_mlir(build_decode)
endif()
