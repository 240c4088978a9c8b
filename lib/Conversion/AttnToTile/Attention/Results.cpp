//===- Results.cpp - What a finished row is stored as ---------------------===//

#include "Results.h"

#include <cmath>

using namespace mlir;
using namespace mlir::attn;

void Results::store(TileBuilder &b, const SoftmaxState &keys, Value sinks,
                    Locator locate) const {
  SoftmaxState all = keys.addSinks(b, sinks);
  b.store(all.getOutput(b), locate(out, /*hasColumns=*/true));
  auto storeColumn = [&](Value column, Value buffer) {
    b.store(column, locate(buffer, /*hasColumns=*/false));
  };
  if (lse)
    storeColumn(all.getLse(b), lse);
  if (keyLse)
    storeColumn(b.map({keys.getLse(b), keys.total},
                      [](const Elements &x) {
                        return x[1].equals(0).select(HUGE_VAL, x[0]);
                      }),
                keyLse);
  if (keyMax)
    storeColumn(b.map({keys.getMax(b), keys.total},
                      [](const Elements &x) {
                        return x[1].equals(x[1]).select(x[0], x[1]);
                      }),
                keyMax);
}
