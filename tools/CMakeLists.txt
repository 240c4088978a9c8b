attn_add_tool(attn-opt attn-opt/attn-opt.cpp)
attn_add_tool(attn-compile attn-compile/attn-compile.cpp)
