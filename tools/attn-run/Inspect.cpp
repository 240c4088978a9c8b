//===- Inspect.cpp - What a bundle holds ----------------------------------===//

#include "Inspect.h"
#include "llvm/Support/JSON.h"

using namespace mlir;
using namespace mlir::attn;
using namespace mlir::attn::run;
namespace json = llvm::json;

SetVector<const bundle::KernelT *>
run::getKernels(const bundle::BundleT &contents,
                const bundle::FunctionT &function, StringRef target) {
  SetVector<const bundle::KernelT *> kernels;
  for (const auto &variant : function.variants)
    if (variant->target == target)
      for (const auto &launch : variant->launches)
        kernels.insert(contents.kernels[launch->kernel].get());
  return kernels;
}

/// What the caller chooses is null.
static json::Value toJson(ArrayRef<int64_t> numbers) {
  json::Array array;
  for (int64_t number : numbers)
    array.push_back(number < 0 ? json::Value(nullptr) : json::Value(number));
  return array;
}

static std::string toText(StringRef bytes) {
  return json::isUTF8(bytes) ? bytes.str() : json::fixUTF8(bytes);
}

static void print(json::OStream &out, const bundle::ArgumentT &argument) {
  out.attribute("name", toText(argument.name));
  out.attribute("type",
                StringRef(bundle::EnumNameElement(argument.element)).lower());
  if (!argument.is_buffer)
    return;
  // On one line each.
  for (auto [name, numbers] : {std::pair("shape", ArrayRef(argument.shape)),
                               {"strides", argument.strides}}) {
    out.attributeBegin(name);
    out.rawValue([&](raw_ostream &stream) { stream << toJson(numbers); });
    out.attributeEnd();
  }
  out.attribute("written", argument.is_written);
}

static void print(json::OStream &out, const bundle::BundleT &contents,
                  const bundle::FunctionT &function) {
  out.attribute("name", toText(function.name));
  out.attributeArray("arguments", [&] {
    for (const auto &argument : function.arguments)
      out.object([&] { print(out, *argument); });
  });
  SetVector<StringRef> targets;
  for (const auto &variant : function.variants)
    targets.insert(variant->target);
  out.attributeObject("targets", [&] {
    for (StringRef target : targets)
      out.attributeArray(toText(target), [&] {
        for (const auto *kernel : getKernels(contents, function, target))
          out.value(toText(kernel->name));
      });
  });
}

static void print(json::OStream &out, const bundle::KernelT &kernel) {
  out.attribute("name", toText(kernel.name));
  out.attribute("target", toText(kernel.target));
  out.attribute("schedule", toText(kernel.schedule));
  out.attribute("threads", kernel.threads);
  out.attribute("smem_bytes", kernel.smem_bytes);
  out.attribute("registers", kernel.registers);
  out.attribute("spill_bytes", kernel.spill_bytes);
  StringRef code = kernel.target == "cpu" ? "x86-64" : "cubin";
  out.attribute("code", kernel.binary.empty() ? "ptx" : code);
  out.attribute("binary_bytes", kernel.binary.size());
  out.attribute("ptx_bytes", kernel.ptx.size());
}

void run::printAsJson(const bundle::BundleT &contents, raw_ostream &stream) {
  json::OStream out(stream, /*IndentSize=*/2);
  out.object([&] {
    out.attribute("producer", toText(contents.producer));
    out.attributeArray("functions", [&] {
      for (const auto &function : contents.functions)
        out.object([&] { print(out, contents, *function); });
    });
    out.attributeArray("kernels", [&] {
      for (const auto &kernel : contents.kernels)
        out.object([&] { print(out, *kernel); });
    });
  });
  stream << '\n';
}
