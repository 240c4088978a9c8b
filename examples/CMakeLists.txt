# This folder is also a project of its own, which uses an installed runtime.
if(NOT TARGET attnc::runtime)
  cmake_minimum_required(VERSION 3.25)
  project(attnc_examples LANGUAGES C)
  find_package(attnc 0.1 REQUIRED)
endif()

add_executable(run_decode run_decode.c)
target_link_libraries(run_decode PRIVATE attnc::runtime)
