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

function(attn_add_runtime_test name)
  set(target attn_${name}_tests)
  add_executable(${target} ${ARGN})
  target_link_libraries(${target} PRIVATE
    attn_bundle attn_runtime attn_mock_cuda GTest::gmock GTest::gtest_main)
  target_compile_definitions(${target} PRIVATE XXH_INLINE_ALL
    KERNEL_1="$<TARGET_FILE:attn_test_kernel_1>"
    KERNEL_2="$<TARGET_FILE:attn_test_kernel_2>")
  add_dependencies(${target} attn_test_kernel_1 attn_test_kernel_2)
  set_target_properties(${target} PROPERTIES
    RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
  add_test(NAME ${name} COMMAND ${target})
  set_tests_properties(${name} PROPERTIES ENVIRONMENT ATTN_NUM_THREADS=4)
endfunction()

attn_add_runtime_test(runtime
  BundleFileTest.cpp CallTest.cpp CpuTest.cpp CudaTest.cpp OverlapTest.cpp
  ${PROJECT_SOURCE_DIR}/runtime/core/Overlap.cpp)
attn_add_runtime_test(threads ThreadsTest.cpp)
# It replaces malloc, as the sanitizers do.
if(NOT ATTN_SANITIZE)
  attn_add_runtime_test(exhaustion ExhaustionTest.cpp)
endif()

add_executable(attn_abi_test AbiTest.c)
target_link_libraries(attn_abi_test PRIVATE attn_runtime)
set_target_properties(attn_abi_test PROPERTIES
  C_STANDARD 11 RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
add_test(NAME abi COMMAND attn_abi_test)

if(TARGET attn-compile)
  add_test(NAME example-compile
    COMMAND attn-compile ${PROJECT_SOURCE_DIR}/examples/decode.mlir
            --target=cpu -o decode.attn)
  add_test(NAME example-run COMMAND run_decode decode.attn)
  set_tests_properties(example-compile PROPERTIES FIXTURES_SETUP decode)
  set_tests_properties(example-run PROPERTIES FIXTURES_REQUIRED decode)
endif()
