find_package(GTest REQUIRED)
include(GoogleTest)

add_executable(attn-emulator-tests
  ExecutionTest.cpp
  HopperTest.cpp
  ReportTest.cpp)
target_link_libraries(attn-emulator-tests PRIVATE
  attn_emulator_core GTest::gmock GTest::gtest_main)
gtest_discover_tests(attn-emulator-tests)

add_library(attn_emulator_probes MODULE ProbeRunner.cpp)
target_link_libraries(attn_emulator_probes PRIVATE attn_emulator_core)
