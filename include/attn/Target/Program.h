//===- Program.h - What the compiler takes as a program ---------*- C++ -*-===//
//
// Far more IR is valid than the compiler can make a bundle of. These checks
// refuse the rest before any pass runs, so that no pass has to expect it.
//
//===----------------------------------------------------------------------===//

#ifndef ATTN_TARGET_PROGRAM_H
#define ATTN_TARGET_PROGRAM_H

#include "mlir/IR/BuiltinOps.h"

namespace mlir::attn {

/// Reports what keeps `module`, as a user wrote it, from being compiled.
LogicalResult verifyProgram(ModuleOp module);

} // namespace mlir::attn

#endif // ATTN_TARGET_PROGRAM_H
