//===- attn-lsp-server.cpp - Serves attn programs to editors --------------===//

#include "../Tool.h"
#include "attn/Pipelines/Pipelines.h"
#include "mlir/Tools/mlir-lsp-server/MlirLspServerMain.h"

using namespace mlir;

int main(int argc, char **argv) {
  if (failed(attn::prepareCommandLine("attn-lsp-server", {argv, argv + argc})))
    return EXIT_FAILURE;
  DialectRegistry registry;
  attn::registerDialects(registry);
  return failed(MlirLspServerMain(argc, argv, registry)) ? EXIT_FAILURE : 0;
}
