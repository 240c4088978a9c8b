//===- Diagnostics.h - Handlers that several parts install ------*- C++ -*-===//

#ifndef ATTN_SUPPORT_DIAGNOSTICS_H
#define ATTN_SUPPORT_DIAGNOSTICS_H

#include "mlir/IR/Diagnostics.h"

namespace mlir::attn {

/// A handler that passes on everything but remarks.
inline LogicalResult dropRemarks(Diagnostic &diagnostic) {
  return success(diagnostic.getSeverity() == DiagnosticSeverity::Remark);
}

} // namespace mlir::attn

#endif // ATTN_SUPPORT_DIAGNOSTICS_H
