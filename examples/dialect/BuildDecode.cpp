//===- BuildDecode.cpp - Builds attn ops in C++, and compiles them --------===//
//
// Writes a bundle with the function of examples/decode.mlir:
//
//   build_decode decode.attn cpu sm_90a
//
//===----------------------------------------------------------------------===//

#include "attn/Dialect/Attn/IR/Attn.h"
#include "attn/Pipelines/Pipelines.h"
#include "attn/Support/Files.h"
#include "attn/Target/Compiler.h"
#include "attn/Target/Program.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/Verifier.h"
#include "llvm/ADT/StringExtras.h"

using namespace mlir;

static constexpr int64_t kHeads = 32, kKvHeads = 8, kDim = 128, kPage = 16;
static constexpr int64_t kAny = ShapedType::kDynamic;

static void buildDecode(ImplicitLocOpBuilder &b) {
  Type element = b.getBF16Type();
  Type tokens = MemRefType::get({kAny, kHeads, kDim}, element);
  Type pool = MemRefType::get({kAny, kPage, kKvHeads, kDim}, element);
  auto function = func::FuncOp::create(b, "decode", b.getFunctionType({}, {}));
  b.setInsertionPointToStart(function.addEntryBlock());

  // Callers pass arguments by these names, and errors use them.
  auto addArgument = [&](StringRef name, Type type) -> Value {
    unsigned place = function.getNumArguments();
    NamedAttribute named("attn.name", b.getStringAttr(name));
    (void)function.insertArgument(place, type, b.getDictionaryAttr(named),
                                  b.getLoc());
    return function.getArgument(place);
  };
  Value q = addArgument("q", tokens);
  Value keys = addArgument("k_pool", pool),
        values = addArgument("v_pool", pool);
  Value table =
      addArgument("table", MemRefType::get({kAny, kAny}, b.getI32Type()));
  Value lengths =
      addArgument("lengths", MemRefType::get({kAny}, b.getI32Type()));
  Value scale = addArgument("scale", b.getF32Type());
  Value out = addArgument("out", tokens);

  auto view = [&](Value memory) -> Value {
    Type type =
        attn::KVType::get(b.getContext(), kKvHeads, kDim, element, kPage);
    return attn::PagedKVOp::create(b, type, memory, table, /*offsets=*/{},
                                   lengths, /*lastPage=*/{}, /*scales=*/{},
                                   /*tokenScales=*/{}, /*record=*/{},
                                   /*tail=*/{});
  };
  Value k = view(keys), v = view(values);
  attn::DecodeOp::create(b, q, /*tokens=*/1, k, v, scale, /*causal=*/false,
                         /*window=*/{}, /*invariant=*/false, /*sinks=*/{},
                         /*kvHeads=*/{}, /*ifIrregular=*/false, /*prefixes=*/{},
                         /*prefixResults=*/{}, out, /*lse=*/{},
                         /*keyLse=*/{}, /*keyMax=*/{}, /*schedule=*/{});
  func::ReturnOp::create(b);
}

int main(int argc, char **argv) {
  if (argc < 3) {
    llvm::errs() << "usage: build_decode BUNDLE TARGET...\n";
    return 1;
  }
  DialectRegistry registry;
  attn::registerDialects(registry);
  MLIRContext context(registry);
  context.loadDialect<attn::AttnDialect, func::FuncDialect>();

  Location location = UnknownLoc::get(&context);
  OwningOpRef<ModuleOp> module = ModuleOp::create(location);
  auto builder = ImplicitLocOpBuilder::atBlockEnd(location, module->getBody());
  buildDecode(builder);
  if (failed(verify(*module)) || failed(attn::verifyProgram(*module)))
    return 1;

  attn::CompileOptions options;
  options.targets.assign(argv + 2, argv + argc);
  SmallVector<StringRef> gpus(argv + 2, argv + argc);
  llvm::erase(gpus, "cpu");
  options.ptxas = attn::findPtxas(gpus);
  // A bundle keeps its program, against which `attn-run --check` tests it.
  std::string source;
  llvm::raw_string_ostream(source) << *module;
  FailureOr<std::vector<uint8_t>> bundle =
      attn::compileBundle(*module, source, options);
  if (failed(bundle))
    return 1;
  if (llvm::Error error =
          attn::writeFile(argv[1], llvm::toStringRef(*bundle))) {
    llvm::errs() << llvm::toString(std::move(error)) << '\n';
    return 1;
  }
  return 0;
}
