add_subdirectory(bundle)

# The internal interface between the runtime and its drivers.
add_library(attn_driver INTERFACE)
target_include_directories(attn_driver INTERFACE
  ${CMAKE_CURRENT_SOURCE_DIR} ${CMAKE_CURRENT_SOURCE_DIR}/include)

# libcuda without linking it; the tools use this too.
add_library(attn_cuda_api STATIC cuda/CudaApi.cpp)
target_link_libraries(attn_cuda_api PUBLIC attn_driver PRIVATE ${CMAKE_DL_LIBS})
set_target_properties(attn_cuda_api PROPERTIES CXX_VISIBILITY_PRESET hidden)
