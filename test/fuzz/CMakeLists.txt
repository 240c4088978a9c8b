find_package(GTest REQUIRED)

# Each fuzzer is also a brief test, from a fixed seed.
function(attn_add_fuzzer name source)
  add_executable(fuzz-${name} ${source})
  target_compile_options(fuzz-${name} PRIVATE -fsanitize=fuzzer)
  target_link_options(fuzz-${name} PRIVATE -fsanitize=fuzzer)
  list(JOIN ARGN "," inputs)
  add_test(NAME fuzz-${name}
    COMMAND fuzz-${name} -seed=1 -runs=30000 -seed_inputs=${inputs})
endfunction()

add_executable(attn_bundle_seed BundleSeed.cpp)
target_include_directories(attn_bundle_seed PRIVATE ../runtime)
target_compile_definitions(attn_bundle_seed PRIVATE KERNEL_1="")
target_link_libraries(attn_bundle_seed PRIVATE attn_bundle attn_runtime GTest::gmock)
add_custom_command(TARGET attn_bundle_seed POST_BUILD
  COMMAND attn_bundle_seed seed.attn)

attn_add_fuzzer(bundle BundleFuzzer.cpp seed.attn)
target_include_directories(fuzz-bundle PRIVATE ../runtime)
target_compile_definitions(fuzz-bundle PRIVATE XXH_INLINE_ALL)
target_link_libraries(fuzz-bundle PRIVATE attn_bundle attn_runtime attn_mock_cuda)
add_dependencies(fuzz-bundle attn_bundle_seed)
foreach(library attn_bundle attn_runtime)
  target_compile_options(${library} PRIVATE -O1 -fsanitize=fuzzer-no-link)
endforeach()

find_package(LLVM 22.1 REQUIRED CONFIG PATHS /usr/lib/llvm-22)
file(GLOB configs configs/*.json)
attn_add_fuzzer(config ConfigFuzzer.cpp ${configs})
file(GLOB model_sources ${PROJECT_SOURCE_DIR}/lib/Model/*.cpp)
target_sources(fuzz-config PRIVATE ${model_sources})
target_include_directories(fuzz-config PRIVATE ${PROJECT_SOURCE_DIR}/include)
target_include_directories(fuzz-config SYSTEM PRIVATE ${LLVM_INCLUDE_DIRS})
target_link_libraries(fuzz-config PRIVATE LLVMSupport)
