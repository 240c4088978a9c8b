add_subdirectory(bundle)

# The internal interface between the runtime and its drivers.
add_library(attn_driver INTERFACE)
target_include_directories(attn_driver INTERFACE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(attn_driver INTERFACE attn_bundle)

# libcuda without linking it; the tools use this too.
add_library(attn_cuda_api STATIC cuda/CudaApi.cpp)
target_link_libraries(attn_cuda_api PUBLIC attn_driver PRIVATE ${CMAKE_DL_LIBS})
set_target_properties(attn_cuda_api PROPERTIES CXX_VISIBILITY_PRESET hidden)

find_package(Threads REQUIRED)
add_library(attn_runtime SHARED
  core/Arguments.cpp
  core/Bundle.cpp
  core/CApi.cpp
  core/Devices.cpp
  core/Evaluation.cpp
  core/Function.cpp
  core/Overlap.cpp
  cpu/CpuDriver.cpp
  cpu/ThreadPool.cpp
  cuda/CudaDriver.cpp)
target_include_directories(attn_runtime PUBLIC include)
target_compile_definitions(attn_runtime PRIVATE
  ATTN_VERSION="${PROJECT_VERSION}")
target_link_libraries(attn_runtime PRIVATE
  attn_bundle attn_cuda_api Threads::Threads ${CMAKE_DL_LIBS})
# It exports the C API alone, and brings its own C++ library. It is never
# unloaded, because its threads outlive every call.
if(NOT ATTN_SANITIZE)
  target_link_options(attn_runtime PRIVATE -static-libstdc++ -static-libgcc)
endif()
target_link_options(attn_runtime PRIVATE LINKER:-z,nodelete LINKER:--gc-sections
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
set_target_properties(attn_runtime PROPERTIES
  CXX_VISIBILITY_PRESET hidden
  LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)

add_subdirectory(emulator)
