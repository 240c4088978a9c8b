cmake_minimum_required(VERSION 3.25)
project(attnc VERSION 0.1.0 LANGUAGES C CXX)

option(ATTN_BUILD_COMPILER "Build the compiler and its tools, which need MLIR" ON)
option(ATTN_BUILD_TESTS "Build the tests" ON)
option(ATTN_STATIC_TOOLS "Link LLVM and MLIR into the tools statically" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)
list(APPEND CMAKE_MODULE_PATH ${PROJECT_SOURCE_DIR}/cmake)
add_compile_options(-Wall -Wextra -Wno-unused-parameter)

if(ATTN_BUILD_TESTS)
  enable_testing()
endif()

add_subdirectory(runtime)
add_subdirectory(python)
