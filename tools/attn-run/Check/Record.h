//===- Record.h - The bytes of a record, and their columns ------*- C++ -*-===//

#ifndef ATTN_TOOLS_RUN_CHECK_RECORD_H
#define ATTN_TOOLS_RUN_CHECK_RECORD_H

#include "../Tensor.h"
#include "attn/Dialect/Attn/IR/Attn.h"

namespace mlir::attn::run {

/// As a tensor of `i8` gives them; those of the tail come last.
using RecordBytes = std::vector<double>;

/// `index` ends with the head. `tail` may be null.
RecordBytes getRecord(const Tensor &memory, const Tensor *tail, Index index);
void setRecord(Tensor &memory, Tensor *tail, Index index,
               const RecordBytes &bytes);

std::vector<double> decodeRecord(RecordAttr record, const RecordBytes &bytes);

/// Changes only the bytes of fields. Each division is off by the share `error`.
void encodeRecord(RecordAttr record, ArrayRef<double> columns,
                  RecordBytes &bytes, double error = 0);

} // namespace mlir::attn::run

#endif // ATTN_TOOLS_RUN_CHECK_RECORD_H
