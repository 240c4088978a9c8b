//===- ScalarOps.cpp - The arithmetic that programs may use ---------------===//

#include "attn/Dialect/Attn/IR/ScalarOps.h"

using namespace mlir;

bool attn::isScalarType(Type type) {
  return type.isF16() || type.isBF16() || type.isF32() || type.isIndex() ||
         llvm::any_of(ArrayRef{1u, 8u, 16u, 32u, 64u}, [&](unsigned width) {
           return type.isSignlessInteger(width);
         });
}

bool attn::isScalarOp(Operation *op) {
  if (isa<arith::RemFOp, arith::ScalingExtFOp, arith::ScalingTruncFOp>(op))
    return false;
  return isa_and_present<arith::ArithDialect>(op->getDialect()) ||
         isa<math::AbsFOp, math::AbsIOp, math::CeilOp, math::CopySignOp,
             math::ExpOp, math::Exp2Op, math::FloorOp, math::FmaOp, math::LogOp,
             math::Log2Op, math::RsqrtOp, math::SqrtOp, math::TanhOp>(op);
}

bool attn::isExpandedOp(StringRef name) {
  return llvm::is_contained<StringRef>(
      {"math.acos", "math.asin", "math.atan", "math.erf", "math.erfc",
       "math.expm1", "math.ipowi", "math.log", "math.log1p", "math.log2"},
      name);
}
