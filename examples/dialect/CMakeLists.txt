# A project of its own, which uses an installed attnc.
cmake_minimum_required(VERSION 3.25)
project(attnc_dialect_example LANGUAGES C CXX)
find_package(attnc 0.2 REQUIRED COMPONENTS dialect)

add_executable(build_decode BuildDecode.cpp)
target_link_libraries(build_decode PRIVATE attnc::dialect)
