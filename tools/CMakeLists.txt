attn_add_tool(attn-opt attn-opt/attn-opt.cpp)
