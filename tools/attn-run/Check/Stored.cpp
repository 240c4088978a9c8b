//===- Stored.cpp - Results that have one right value ---------------------===//

#include "Stored.h"

using namespace mlir;
using namespace mlir::attn;
using namespace mlir::attn::run;

static double narrow(Type type, double value) {
  if (type.isInteger())
    return std::isnan(value) ? 0 : std::rint(std::clamp(value, -128.0, 127.0));
  if (getWidth(type) == 8)
    value = std::clamp(value, -getLargest(type), getLargest(type));
  return roundTo(type, value);
}

static Estimate narrow(Type type, Estimate x) {
  double value = narrow(type, x.value);
  if (x.margin == 0)
    return {value};
  return {value, std::fmax(narrow(type, x.value + x.margin) - value,
                           value - narrow(type, x.value - x.margin))};
}

void StoredBuffers::open(Value buffer) {
  if (!buffer || reference.margins.contains(buffer))
    return;
  const Tensor &before = *read(buffer);
  Tensor contents = before.widen(), margins = Tensor::getWideLike(before);
  llvm::fill(margins.getBytes(), 0);
  reference.written.try_emplace(buffer, Written::Kind::Stored,
                                getElementTypeOrSelf(buffer),
                                std::vector<int64_t>(before.getSize(0)));
  reference.margins.try_emplace(buffer, std::move(margins));
  reference.results.insert_or_assign(buffer, std::move(contents));
}

Row StoredBuffers::load(Value buffer, Index prefix) const {
  const Tensor &tensor = *read(buffer);
  auto margins = reference.margins.find(buffer);
  Row row;
  tensor.forEachUnder(prefix, 0, [&](Index index) {
    row.push_back({tensor.getElementType().isInteger()
                       ? static_cast<double>(tensor.getInteger(index))
                       : tensor.get(index).real});
    if (margins != reference.margins.end())
      row.back().margin = margins->second.get(index).real;
  });
  return row;
}

void StoredBuffers::store(Value buffer, Index prefix, ArrayRef<Estimate> row) {
  Tensor &results = reference.results.at(buffer);
  results.forEachUnder(prefix, 0, [&](Index index) {
    Estimate stored = narrow(getElementTypeOrSelf(buffer), row.consume_front());
    results.set(index, stored.value);
    reference.margins.at(buffer).set(index, stored.margin);
  });
}
