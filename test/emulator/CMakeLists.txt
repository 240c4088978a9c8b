find_package(GTest REQUIRED)
include(GoogleTest)

add_executable(attn-emulator-tests
  DriverTest.cpp
  ExecutionTest.cpp
  HopperTest.cpp
  ReportTest.cpp)
target_link_libraries(attn-emulator-tests PRIVATE
  attn_bundle attn_emulator_core attn_runtime GTest::gmock GTest::gtest_main)
add_dependencies(attn-emulator-tests attn_emulator)
gtest_discover_tests(attn-emulator-tests)

add_library(attn_emulator_probes MODULE ProbeRunner.cpp)
target_link_libraries(attn_emulator_probes PRIVATE attn_emulator_core)
