//===- ConfigFuzzer.cpp - Reads arbitrary bytes as a config.json ----------===//

#include "attn/Model/Program.h"

using namespace mlir::attn;

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name.
extern "C" int LLVMFuzzerTestOneInput(const char *data, size_t size) {
  llvm::consumeError(declaresFp8Cache({data, size}).takeError());
  llvm::Expected<Model> model = readModel({data, size});
  if (!model) {
    llvm::consumeError(model.takeError());
    return 0;
  }
  for (const Deployment &deployment :
       {Deployment{}, Deployment{1, 8, {CacheFormat::Int8}},
        Deployment{128, 2, {CacheFormat::Records}}})
    llvm::consumeError(writeProgram(*model, deployment).takeError());
  return 0;
}
