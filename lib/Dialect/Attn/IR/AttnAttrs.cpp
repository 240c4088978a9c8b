//===- AttnAttrs.cpp - Schedules and targets ------------------------------===//

#include "attn/Dialect/Attn/IR/Attn.h"
#include "mlir/IR/Builders.h"
#include "mlir/IR/BuiltinOps.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::attn;

template <>
struct mlir::FieldParser<TileShape> {
  static FailureOr<TileShape> parse(AsmParser &parser) {
    TileShape tile;
    if (parser.parseLSquare() || parser.parseInteger(tile.rows) ||
        parser.parseComma() || parser.parseInteger(tile.columns) ||
        parser.parseRSquare())
      return failure();
    return tile;
  }
};

namespace mlir::attn {
static AsmPrinter &operator<<(AsmPrinter &printer, TileShape tile) {
  return printer << '[' << tile.rows << ", " << tile.columns << ']';
}
} // namespace mlir::attn

static FailureOr<int64_t> parseSplits(AsmParser &parser) {
  if (succeeded(parser.parseOptionalKeyword("auto")))
    return kAutoSplits;
  return FieldParser<int64_t>::parse(parser);
}

static void printSplits(AsmPrinter &printer, int64_t splits) {
  if (splits == kAutoSplits)
    printer << "auto";
  else
    printer << splits;
}

#include "attn/Dialect/Attn/IR/AttnEnums.cpp.inc"
#define GET_ATTRDEF_CLASSES
#include "attn/Dialect/Attn/IR/AttnAttrs.cpp.inc"

void AttnDialect::registerAttributes() {
  addAttributes<
#define GET_ATTRDEF_LIST
#include "attn/Dialect/Attn/IR/AttnAttrs.cpp.inc"
      >();
}

//===----------------------------------------------------------------------===//
// ScheduleAttr
//===----------------------------------------------------------------------===//

ScheduleAttr ScheduleAttr::get(MLIRContext *context, const Schedule &fields) {
  return get(context, fields.tile, fields.rowWarps, fields.kvWarps, fields.mma,
             fields.query, fields.depth, fields.rescale, fields.splits);
}

Schedule ScheduleAttr::getFields() const {
  return {getTile(),  getRowWarps(), getKvWarps(), getMma(),
          getQuery(), getDepth(),    getRescale(), getSplits()};
}

LogicalResult ScheduleAttr::verify(function_ref<InFlightDiagnostic()> emitError,
                                   TileShape tile, int64_t rowWarps,
                                   int64_t kvWarps, MmaKind mma,
                                   Residence query, int64_t depth,
                                   Rescale rescale, int64_t splits) {
  auto outside = [&](StringRef name, int64_t value, int64_t low, int64_t high) {
    if (value >= low && value <= high)
      return false;
    emitError() << name << " must be from " << low << " to " << high << ", not "
                << value;
    return true;
  };
  if (outside("tile rows", tile.rows, 1, 512) ||
      outside("tile columns", tile.columns, 1, 256) ||
      outside("row_warps", rowWarps, 1, 16) ||
      outside("kv_warps", kvWarps, 1, 16) || outside("depth", depth, 1, 8) ||
      outside("splits", splits, 0, 4096))
    return failure();
  if (rowWarps > 1 && kvWarps > 1)
    return emitError() << "row_warps and kv_warps cannot both exceed 1";
  if (mma == MmaKind::Swapped && rowWarps > 1)
    return emitError() << "mma = swapped needs row_warps = 1";
  return success();
}

//===----------------------------------------------------------------------===//
// TargetAttr
//===----------------------------------------------------------------------===//

LogicalResult TargetAttr::verify(function_ref<InFlightDiagnostic()> emitError,
                                 StringRef chip, int64_t smemBudget) {
  if (!Chip::lookup(chip)) {
    InFlightDiagnostic error = emitError();
    error << "unknown target '" << chip << "'; the targets are ";
    llvm::interleaveComma(Chip::all(), error,
                          [&](const Chip &known) { error << known.name; });
    return error;
  }
  if (smemBudget < 0)
    return emitError() << "the shared-memory budget cannot be negative";
  return success();
}

FailureOr<TargetAttr> TargetAttr::lookup(Operation *op) {
  StringRef name = AttnDialect::TargetAttrHelper::getNameStr();
  for (Operation *outer = op; outer; outer = outer->getParentOp())
    if (auto target = outer->getAttrOfType<TargetAttr>(name))
      return target;
  return emitError(op->getLoc())
         << "the module has no " << name << "; run attn-select-schedule first";
}
