//===- Blocks.h - Widening block-scaled codes -------------------*- C++ -*-===//
//
// A pair of widened codes times a pair of widened scales is what a packed tile
// holds, exactly. Neither alone need be the number that it stands for.
//
//===----------------------------------------------------------------------===//

#ifndef ATTN_LIB_CONVERSION_GPUTONVVM_BLOCKS_H
#define ATTN_LIB_CONVERSION_GPUTONVVM_BLOCKS_H

#include "Bytes.h"

namespace mlir::attn {

/// Two pairs from the four scales in `bytes`, for the packed buffer `type`.
Values widenScales(ThreadBuilder &b, Value bytes, attn_gpu::BufferType type);

/// The values of the codes in a register, as pairs, each under the two
/// `scales`.
Values widenCodes(ThreadBuilder &b, Value codes, Value scales,
                  attn_gpu::BufferType type, Pairing pairing);

} // namespace mlir::attn

#endif // ATTN_LIB_CONVERSION_GPUTONVVM_BLOCKS_H
