add_compile_definitions(ATTN_VERSION="${PROJECT_VERSION}")

attn_add_tool(attn-opt attn-opt/attn-opt.cpp)
attn_add_tool(attn-compile attn-compile/attn-compile.cpp)
attn_add_tool(attn-lsp-server attn-lsp-server/attn-lsp-server.cpp)

file(GLOB_RECURSE run_sources CONFIGURE_DEPENDS attn-run/*.cpp)
attn_add_tool(attn-run ${run_sources})
target_link_libraries(attn-run PRIVATE attn_cuda_api attn_runtime)
add_dependencies(attn-run attn_emulator)
