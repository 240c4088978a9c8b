add_executable(run_decode run_decode.c)
target_link_libraries(run_decode PRIVATE attn_runtime)
