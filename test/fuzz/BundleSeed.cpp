//===- BundleSeed.cpp - Writes the bundle fuzzer's first input ------------===//

#include "TestBundle.h"

using namespace attn::test;

int main(int argc, char **argv) {
  if (argc != 2)
    return 2;
  BundleT bundle = makeScaleBundle({"sm_80", "sm_90a"});
  VariantT &variant = *bundle.functions[0]->variants[1];
  uint32_t rows = addValue(variant, Opcode::Size, 0, 0);
  uint32_t columns = addValue(variant, Opcode::Constant, 16);
  for (Opcode opcode : {Opcode::Sub, Opcode::CeilDiv, Opcode::Select})
    addValue(variant, opcode, rows, columns, rows);
  LaunchT &launch = *variant.launches[0];
  launch.parameter_bytes = 192;
  append(launch.tensor_maps) = {{},
                                64,
                                Element::F32,
                                addValue(variant, Opcode::Address, 0),
                                {columns, rows},
                                {columns},
                                {16, 8},
                                64};
  std::vector<uint8_t> file = serialize(bundle);
  return !(std::ofstream(argv[1]) << std::string(file.begin(), file.end()));
}
