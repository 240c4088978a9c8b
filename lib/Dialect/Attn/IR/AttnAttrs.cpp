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
  return get(context, fields.tile, fields.rowWarps, fields.kvWarps,
             fields.colWarps, fields.mma, fields.fp8Scores, fields.query,
             fields.depth, fields.queryDepth, fields.load, fields.widen,
             fields.rescale, fields.backward, fields.overlap, fields.early,
             fields.pingPong, fields.shareScores, fields.persistent,
             fields.section, fields.splits, fields.merge, fields.prefetch,
             fields.ahead, fields.occupancy, fields.items, fields.cluster);
}

Schedule ScheduleAttr::getFields() const {
  return {getTile(),        getRowWarps(),   getKvWarps(), getColWarps(),
          getMma(),         getFp8Scores(),  getQuery(),   getDepth(),
          getQueryDepth(),  getLoad(),       getWiden(),   getRescale(),
          getBackward(),    getOverlap(),    getEarly(),   getPingPong(),
          getShareScores(), getPersistent(), getSection(), getSplits(),
          getMerge(),       getPrefetch(),   getAhead(),   getOccupancy(),
          getItems(),       getCluster()};
}

LogicalResult ScheduleAttr::verify(
    function_ref<InFlightDiagnostic()> emitError, TileShape tile,
    int64_t rowWarps, int64_t kvWarps, int64_t colWarps, MmaKind mma,
    bool fp8Scores, Residence query, int64_t depth, int64_t queryDepth,
    LoadKind load, int64_t widen, Rescale rescale, bool /*backward*/,
    bool overlap, int64_t early, bool pingPong, bool shareScores,
    bool persistent, int64_t section, int64_t splits, MergeKind merge,
    int64_t prefetch, int64_t ahead, int64_t occupancy, int64_t items,
    int64_t cluster) {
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
      outside("kv_warps", kvWarps, 1, 16) ||
      outside("col_warps", colWarps, 1, 16 / rowWarps) ||
      outside("depth", depth, 1, 8) ||
      outside("query_depth", queryDepth, 1, 4) ||
      outside("widen", widen, 0, 8) || outside("section", section, 0, 1024) ||
      outside("splits", splits, 0, 4096) ||
      outside("prefetch", prefetch, 0, 8) || outside("ahead", ahead, 0, 16) ||
      outside("occupancy", occupancy, 0, 32) || outside("items", items, 1, 8) ||
      outside("cluster", cluster, 1, 8))
    return failure();
  if (rowWarps > 1 && kvWarps > 1)
    return emitError() << "row_warps and kv_warps cannot both exceed 1";
  if (colWarps > 1 && kvWarps > 1)
    return emitError() << "col_warps and kv_warps cannot both exceed 1";
  if (mma == MmaKind::Wgmma && rowWarps * colWarps > 12)
    return emitError() << "mma = wgmma takes at most 12 warps";
  if (mma == MmaKind::Swapped && rowWarps > 1)
    return emitError() << "mma = swapped needs row_warps = 1";
  if (mma == MmaKind::Swapped && fp8Scores)
    return emitError() << "mma = swapped takes no fp8_scores";
  if (mma == MmaKind::Wgmma &&
      (!llvm::is_contained({4, 8, 12}, rowWarps) || tile.rows != 16 * rowWarps))
    return emitError() << "mma = wgmma needs 4, 8 or 12 row_warps, and 16 tile "
                          "rows for each";
  bool hasRoles = Schedule{.tile = tile, .load = load}.hasRoles();
  if (hasRoles && mma != MmaKind::Wgmma)
    return emitError() << "load = " << stringifyLoadKind(load)
                       << " needs mma = wgmma";
  if (load == LoadKind::Gather && rowWarps * colWarps > 8)
    return emitError() << "load = gather takes at most 8 warps";
  if (widen > 0 && (load != LoadKind::Tma || rowWarps * colWarps > 8))
    return emitError() << "widen needs load = tma, and at most 8 warps";
  if ((overlap || pingPong || persistent) && !hasRoles)
    return emitError()
           << "overlap, ping_pong and persistent need load = tma or gather";
  if (early != 0 && (!overlap || rescale != Rescale::Speculative || early < 0 ||
                     early > tile.columns || early % 8 != 0))
    return emitError()
           << "early needs overlap and rescale = speculative, and is a "
              "multiple of 8 up to the tile's columns";
  if (shareScores &&
      (mma == MmaKind::Swapped || items > 1 || colWarps == 1 ||
       rescale == Rescale::Speculative || overlap || pingPong || widen > 0))
    return emitError()
           << "share_scores needs several col_warps, and takes no speculation, "
              "overlap, ping_pong, widen, items or swapped products";
  if (items > 1 &&
      (mma == MmaKind::Wgmma || items * rowWarps * kvWarps * colWarps > 16))
    return emitError() << "several items take no wgmma, and at most 16 warps";
  if (cluster > 1 && (kvWarps == 1 || items > 1))
    return emitError() << "a cluster needs several kv_warps, and one item";
  if (pingPong && rowWarps * colWarps == kWarpgroup)
    return emitError() << "ping_pong needs 8 or 12 warps";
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

const Chip *attn::lookupChip(Operation *op, StringRef target) {
  auto report = [&] { return emitError(op->getLoc()); };
  return succeeded(TargetAttr::verify(report, target, 0)) ? Chip::lookup(target)
                                                          : nullptr;
}

FailureOr<TargetAttr> TargetAttr::lookup(Operation *op) {
  StringRef name = AttnDialect::TargetAttrHelper::getNameStr();
  for (Operation *outer = op; outer; outer = outer->getParentOp())
    if (auto target = outer->getAttrOfType<TargetAttr>(name))
      return target;
  return emitError(op->getLoc())
         << "the module has no " << name << "; run attn-select-schedule first";
}
