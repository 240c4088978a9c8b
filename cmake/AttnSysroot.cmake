# Links against the glibc 2.28 in ATTN_SYSROOT, so that the result runs on older
# systems than this one. Compiling is unchanged: LLVM's archives were compiled
# against this system's headers too.

if(NOT ATTN_STATIC_TOOLS)
  message(FATAL_ERROR "ATTN_SYSROOT needs ATTN_STATIC_TOOLS: the shared LLVM needs this glibc")
endif()
execute_process(COMMAND ${CMAKE_C_COMPILER} --rtlib=libgcc -print-libgcc-file-name
  OUTPUT_VARIABLE libgcc OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
cmake_path(GET libgcc PARENT_PATH gcc_folder)
cmake_path(NORMAL_PATH gcc_folder)
find_library(ATTN_LIBGCC_S libgcc_s.so.1 REQUIRED)

add_library(attn_later_glibc STATIC ${CMAKE_CURRENT_LIST_DIR}/LaterGlibc.c)
target_compile_options(attn_later_glibc PRIVATE -fvisibility=hidden -Wno-deprecated-declarations)
# The static unwinder needs glibc 2.35, so the shared one serves. But the shared
# library of an old system has no arithmetic in 16 bits.
target_link_libraries(attn_later_glibc INTERFACE ${libgcc} ${ATTN_LIBGCC_S} dl rt)
add_link_options(--sysroot=${ATTN_SYSROOT} --gcc-install-dir=${gcc_folder} -pthread
  -static-libstdc++ -static-libgcc LINKER:--allow-shlib-undefined)
link_libraries($<BUILD_INTERFACE:attn_later_glibc>)
