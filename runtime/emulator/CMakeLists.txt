add_library(attn_emulator_core STATIC
  Barriers.cpp
  Block.cpp
  Decoder.cpp
  Emulator.cpp
  GlobalMemory.cpp
  Ordering.cpp
  Parser.cpp
  SharedMemory.cpp
  SymbolTable.cpp
  TensorMap.cpp
  Warp.cpp
  instructions/Arithmetic.cpp
  instructions/Barrier.cpp
  instructions/Control.cpp
  instructions/Conversion.cpp
  instructions/Copy.cpp
  instructions/Fragments.cpp
  instructions/Integer.cpp
  instructions/Matrix.cpp
  instructions/Memory.cpp
  instructions/WarpWide.cpp
  instructions/Wgmma.cpp)
target_include_directories(attn_emulator_core PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
# A register is read at whatever width an instruction says, and an unfused PTX
# product must stay unfused.
target_compile_options(attn_emulator_core PRIVATE
  -march=x86-64-v3 -fno-strict-aliasing -ffp-contract=off -fno-math-errno)

add_library(attn_emulator SHARED EmulatorDriver.cpp)
target_link_libraries(attn_emulator PRIVATE attn_emulator_core attn_driver)
target_link_options(attn_emulator PRIVATE
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
set_target_properties(attn_emulator_core attn_emulator PROPERTIES
  CXX_VISIBILITY_PRESET hidden)
