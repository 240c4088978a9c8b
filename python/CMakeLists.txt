# The binding needs only the headers of apache-tvm-ffi, not Python's, so one
# binary serves every Python.
set(ATTN_PYTHON "" CACHE FILEPATH
  "A Python with apache-tvm-ffi; by default that of .venv, else python3")
set(python ${ATTN_PYTHON})
if(SKBUILD)
  set(python ${Python_EXECUTABLE})
elseif(NOT python)
  unset(python)
  find_program(python python3 HINTS ${PROJECT_SOURCE_DIR}/.venv/bin NO_CACHE)
endif()

# Importing tvm_ffi would import torch, so only look for it.
execute_process(
  COMMAND ${python} -c
          "import importlib.util as u; print(u.find_spec('tvm_ffi').origin)"
  OUTPUT_VARIABLE tvm_ffi OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
if(NOT tvm_ffi AND SKBUILD)
  message(FATAL_ERROR "Building the wheel needs apache-tvm-ffi in ${python}")
elseif(NOT tvm_ffi)
  message(STATUS "Not building the Python binding: ${python} has no tvm_ffi")
  return()
endif()
cmake_path(GET tvm_ffi PARENT_PATH tvm_ffi)

# tvm-ffi's own symbols are bound when Python loads the module.
add_library(attn_python MODULE Binding.cpp)
target_include_directories(attn_python SYSTEM PRIVATE ${tvm_ffi}/include)
target_include_directories(attn_python PRIVATE ${PROJECT_SOURCE_DIR}/include)
target_compile_options(attn_python PRIVATE -fno-exceptions)
target_link_libraries(attn_python PRIVATE attn_runtime ${CMAKE_DL_LIBS})
target_link_options(attn_python PRIVATE -static-libstdc++ -static-libgcc
  LINKER:--exclude-libs,ALL)
set_target_properties(attn_python PROPERTIES CXX_VISIBILITY_PRESET hidden
  INSTALL_RPATH $ORIGIN)

if(SKBUILD)
  install(TARGETS attn_python DESTINATION lib COMPONENT python)
  foreach(tool IN ITEMS attn-compile attn-opt attn-run)
    install(PROGRAMS tool.py RENAME ${tool}
      DESTINATION ${SKBUILD_SCRIPTS_DIR} COMPONENT python)
  endforeach()
endif()
