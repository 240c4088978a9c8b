find_package(GTest REQUIRED)

# Stands in for a CPU kernel from the compiler. Built twice, to have two
# libraries that define the same name.
foreach(factor 1 2)
  add_library(attn_test_kernel_${factor} MODULE Kernel.c)
  target_compile_definitions(attn_test_kernel_${factor} PRIVATE FACTOR=${factor})
  set_target_properties(attn_test_kernel_${factor} PROPERTIES
    LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
endforeach()

# The tests link this libcuda.so.1, so it is the one that the runtime finds.
add_library(attn_mock_cuda SHARED MockCuda.cpp)
target_link_libraries(attn_mock_cuda PUBLIC attn_driver)
set_target_properties(attn_mock_cuda PROPERTIES
  OUTPUT_NAME cuda SOVERSION 1
  LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/mock)

add_executable(attn_runtime_tests
  BundleFileTest.cpp CallTest.cpp CpuTest.cpp CudaTest.cpp)
target_link_libraries(attn_runtime_tests PRIVATE
  attn_bundle attn_runtime attn_mock_cuda GTest::gmock GTest::gtest_main)
target_compile_definitions(attn_runtime_tests PRIVATE XXH_INLINE_ALL
  KERNEL_1="$<TARGET_FILE:attn_test_kernel_1>"
  KERNEL_2="$<TARGET_FILE:attn_test_kernel_2>")
add_dependencies(attn_runtime_tests attn_test_kernel_1 attn_test_kernel_2)
set_target_properties(attn_runtime_tests PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

add_test(NAME runtime COMMAND attn_runtime_tests)
set_tests_properties(runtime PROPERTIES ENVIRONMENT ATTN_NUM_THREADS=4)

if(TARGET attn-compile)
  add_test(NAME example-compile
    COMMAND attn-compile ${PROJECT_SOURCE_DIR}/examples/decode.mlir
            --target=cpu -o decode.attn)
  add_test(NAME example-run COMMAND run_decode decode.attn)
  set_tests_properties(example-compile PROPERTIES FIXTURES_SETUP decode)
  set_tests_properties(example-run PROPERTIES FIXTURES_REQUIRED decode)
endif()
