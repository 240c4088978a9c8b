//===- HostProgram.cpp - A function's host side, as bundle data -----------===//

#include "HostProgram.h"
#include "Elements.h"
#include "attn/Conversion/ParameterBlock.h"
#include "attn/Dialect/GPU/IR/GPU.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Support/DebugStringHelper.h"
#include "llvm/ADT/TypeSwitch.h"

#include <map>

using namespace mlir;
using namespace mlir::attn;
using bundle::Opcode;

static constexpr int64_t kWorkspaceAlignment = 256;

template <typename Table>
static Table &addTo(std::vector<std::unique_ptr<Table>> &tables) {
  return *tables.emplace_back(std::make_unique<Table>());
}

//===----------------------------------------------------------------------===//
// Signatures
//===----------------------------------------------------------------------===//

/// No kernel computes in f64.
static std::optional<bundle::Element> getElement(Type type) {
  const bundle::ElementType *known =
      bundle::findElementType(type.isIndex() ? "i64" : debugString(type));
  return known && !type.isF64() ? std::optional(known->element) : std::nullopt;
}

bool mlir::attn::isPassable(Type type) {
  auto buffer = dyn_cast<MemRefType>(type);
  if (!buffer)
    return type.isF32() || (type.isIntOrIndex() && getElement(type));
  SmallVector<int64_t> strides;
  int64_t offset = 0;
  return succeeded(buffer.getStridesAndOffset(strides, offset)) &&
         offset == 0 && !buffer.getMemorySpace() &&
         getElement(buffer.getElementType()) &&
         !buffer.getElementType().isIndex() &&
         llvm::all_of(strides, [](int64_t stride) {
           return stride >= 0 || ShapedType::isDynamic(stride);
         });
}

LogicalResult mlir::attn::verifyEntryPoint(func::FuncOp function) {
  if (function.getNumResults() != 0 || !function.getBody().hasOneBlock())
    return emitError(function.getLoc(),
                     "a function must have one block and no results");
  std::string narrowFloats;
  for (const bundle::ElementType &type : bundle::elementTypes)
    if (type.name.starts_with('f') && type.dtype.bits < 16)
      narrowFloats.append(type.name).append(", ");
  for (BlockArgument argument : function.getArguments())
    if (!isPassable(argument.getType()))
      return emitError(argument.getLoc())
             << "an argument must be an integer, an f32, or a strided memref "
                "of i1 to i64, "
             << narrowFloats
             << "f16, bf16 or f32 with no offset and no negative stride; not "
             << argument.getType();
  return success();
}

static std::vector<int64_t> markDynamic(ArrayRef<int64_t> numbers) {
  std::vector<int64_t> marked = numbers;
  llvm::replace(marked, ShapedType::kDynamic, int64_t(-1));
  return marked;
}

std::unique_ptr<bundle::FunctionT>
mlir::attn::describeFunction(func::FuncOp function) {
  DenseSet<Value> written, writtenInPlace;
  function.walk([&](attn_tile::LaunchOp launch) {
    written.insert_range(launch.getOuts());
    if (launch.getInPlace())
      writtenInPlace.insert_range(launch.getOuts());
  });
  auto description = std::make_unique<bundle::FunctionT>();
  description->name = function.getName();
  for (BlockArgument value : function.getArguments()) {
    auto &argument = addTo(description->arguments);
    argument.name = describeBuffer(value);
    argument.element =
        getElement(getElementTypeOrSelf(value)).value_or(bundle::Element::MAX);
    argument.is_written = written.contains(value);
    argument.is_exclusive =
        argument.is_written && !writtenInPlace.contains(value);
    if (auto buffer = dyn_cast<MemRefType>(value.getType())) {
      argument.is_buffer = true;
      argument.shape = markDynamic(buffer.getShape());
      argument.strides = markDynamic(buffer.getStridesAndOffset().first);
    }
  }
  return description;
}

//===----------------------------------------------------------------------===//
// Bodies
//===----------------------------------------------------------------------===//

/// Canonicalisation gives workspace of a constant size a type of its own.
static Value skipCasts(Value buffer) {
  auto cast = buffer.getDefiningOp<memref::CastOp>();
  return cast && cast.getSource().getDefiningOp<memref::AllocOp>()
             ? cast.getSource()
             : buffer;
}

static bool isView(Value value) {
  return isa<MemRefType>(value.getType()) && skipCasts(value) == value;
}

namespace {

/// An index into the variant's values.
using Id = uint32_t;

/// The bundle has no branches. What an `scf.if` holds is always evaluated, and
/// takes effect only under its condition.
class Translator {
public:
  explicit Translator(SetVector<Operation *> &kernels) : kernels(kernels) {}

  std::unique_ptr<bundle::VariantT> run(func::FuncOp function) {
    variant->workspace_bytes = constant(0);
    translate(function.getBody(), constant(1));
    return isValid ? std::move(variant) : nullptr;
  }

private:
  Id emit(Opcode opcode, int64_t a = 0, int64_t b = 0, int64_t c = 0) {
    auto [known, isNew] =
        ids.try_emplace({opcode, a, b, c}, variant->values.size());
    if (isNew) {
      auto &value = addTo(variant->values);
      std::tie(value.opcode, value.a, value.b, value.c) = known->first;
    }
    return known->second;
  }

  Id constant(int64_t number) { return emit(Opcode::Constant, number); }
  Id negate(Id condition) {
    return emit(Opcode::Equal, condition, constant(0));
  }
  Id choose(Id condition, Id value, int64_t otherwise) {
    return condition == constant(1)
               ? value
               : emit(Opcode::Select, condition, value, constant(otherwise));
  }

  Id reject(Operation *op) {
    emitError(op->getLoc())
        << "'" << op->getName() << "' cannot run on the host";
    isValid = false;
    return 0;
  }

  Id getAddress(Value buffer) {
    buffer = skipCasts(buffer);
    if (auto argument = dyn_cast<BlockArgument>(buffer))
      return emit(Opcode::Address, argument.getArgNumber());
    if (buffer.getDefiningOp<attn_tile::AlarmOp>())
      return emit(Opcode::Alarm);
    return emit(Opcode::Add, emit(Opcode::Workspace),
                workspaceOffsets.lookup(buffer));
  }

  Id getSize(Value buffer, int64_t dimension) {
    buffer = skipCasts(buffer);
    auto type = cast<MemRefType>(buffer.getType());
    if (!type.isDynamicDim(dimension))
      return constant(type.getDimSize(dimension));
    if (auto argument = dyn_cast<BlockArgument>(buffer))
      return emit(Opcode::Size, argument.getArgNumber(), dimension);
    auto alloc = buffer.getDefiningOp<memref::AllocOp>();
    if (!alloc)
      return reject(buffer.getDefiningOp());
    return get(alloc.getDynamicSizes()[type.getDynamicDimIndex(dimension)]);
  }

  /// For workspace, dimension -1 gives the number of elements.
  Id getStride(Value buffer, int64_t dimension) {
    buffer = skipCasts(buffer);
    if (auto argument = dyn_cast<BlockArgument>(buffer))
      return emit(Opcode::Stride, argument.getArgNumber(), dimension);
    if (dimension + 1 == cast<MemRefType>(buffer.getType()).getRank())
      return constant(1);
    Id inner = getStride(buffer, dimension + 1);
    return emit(Opcode::Mul, inner, getSize(buffer, dimension + 1));
  }

  Id getComparison(arith::CmpIOp op) {
    Id left = get(op.getLhs()), right = get(op.getRhs());
    using enum arith::CmpIPredicate;
    switch (op.getPredicate()) {
    case eq:
      return emit(Opcode::Equal, left, right);
    case ne:
      return emit(Opcode::NotEqual, left, right);
    case slt:
      return emit(Opcode::Less, left, right);
    case sle:
      return emit(Opcode::LessEqual, left, right);
    case sgt:
      return emit(Opcode::Less, right, left);
    case sge:
      return emit(Opcode::LessEqual, right, left);
    default:
      return reject(op);
    }
  }

  static std::optional<Opcode> getOpcode(Operation *op) {
    return TypeSwitch<Operation *, std::optional<Opcode>>(op)
        .Case([](ProcessorsOp) { return Opcode::Processors; })
        .Case([](arith::AddIOp) { return Opcode::Add; })
        .Case([](arith::SubIOp) { return Opcode::Sub; })
        .Case([](arith::MulIOp) { return Opcode::Mul; })
        .Case<arith::DivSIOp, arith::DivUIOp>([](auto) { return Opcode::Div; })
        .Case<arith::CeilDivSIOp, arith::CeilDivUIOp>(
            [](auto) { return Opcode::CeilDiv; })
        .Case<arith::RemSIOp, arith::RemUIOp>([](auto) { return Opcode::Rem; })
        .Case([](arith::MinSIOp) { return Opcode::Min; })
        .Case([](arith::MaxSIOp) { return Opcode::Max; })
        .Case([](arith::AndIOp) { return Opcode::And; })
        .Case([](arith::OrIOp) { return Opcode::Or; })
        .Case([](arith::SelectOp) { return Opcode::Select; })
        .Default(std::nullopt);
  }

  Id compute(OpResult value) {
    Operation *op = value.getOwner();
    // To the runtime true is 1, not -1.
    if (std::optional<int64_t> number = getConstantIntValue(Value(value)))
      return constant(value.getType().isInteger(1) ? *number & 1 : *number);
    if (std::optional<Opcode> opcode = getOpcode(op)) {
      SmallVector<Id> operands = llvm::map_to_vector(
          op->getOperands(), [&](Value operand) { return get(operand); });
      operands.resize(3);
      return emit(*opcode, operands[0], operands[1], operands[2]);
    }
    return TypeSwitch<Operation *, Id>(op)
        .Case([&](arith::CmpIOp compare) { return getComparison(compare); })
        .Case([&](arith::IndexCastOp cast) { return get(cast.getIn()); })
        .Case([&](memref::DimOp dim) {
          std::optional<int64_t> index = dim.getConstantIndex();
          return index ? getSize(dim.getSource(), *index) : reject(op);
        })
        .Case([&](memref::ExtractAlignedPointerAsIndexOp address) {
          return getAddress(address.getSource());
        })
        .Case([&](memref::ExtractStridedMetadataOp metadata) {
          ResultRange strides = metadata.getStrides();
          auto found = llvm::find(strides, value);
          return found == strides.end()
                     ? reject(op)
                     : getStride(metadata.getSource(), found - strides.begin());
        })
        .Default([&](Operation *) { return reject(op); });
  }

  Id get(Value value) {
    if (auto argument = dyn_cast<BlockArgument>(value))
      return emit(Opcode::Scalar, argument.getArgNumber());
    if (!computed.contains(value)) {
      Id id = compute(cast<OpResult>(value));
      computed[value] = id;
    }
    return computed[value];
  }

  Id getField(Value operand, const ParameterBlock::Field &field) {
    switch (field.kind) {
    case ParameterBlock::Kind::Scalar:
      return get(operand);
    case ParameterBlock::Kind::Address:
      return getAddress(operand);
    case ParameterBlock::Kind::Size:
      return getSize(operand, field.dimension);
    case ParameterBlock::Kind::Stride:
      return getStride(operand, field.dimension);
    case ParameterBlock::Kind::TensorMap:
      break;
    }
    llvm_unreachable("the field is no number");
  }

  void describe(attn_gpu::TensorMapOp op, int64_t offset,
                bundle::TensorMapT &map) {
    map.offset = offset;
    map.element = *getElement(getElementTypeOrSelf(op.getMemref()));
    map.address = getAddress(op.getMemref());
    for (Value size : op.getSizes())
      map.sizes.push_back(get(size));
    for (Value stride : op.getStrides())
      map.strides.push_back(get(stride));
    map.box.assign(op.getBox().begin(), op.getBox().end());
    map.swizzle = op.getSwizzle();
  }

  void addLaunch(attn_tile::LaunchOp op, Id active) {
    auto &launch = addTo(variant->launches);
    Operation *kernel =
        SymbolTable::lookupNearestSymbolFrom(op, op.getKernel());
    kernels.insert(kernel);
    launch.kernel = llvm::find(kernels, kernel) - kernels.begin();
    launch.blocks = choose(active, get(op.getBlocks()), 0);
    ParameterBlock block(op.getKernelOperands().getTypes());
    launch.parameter_bytes = block.getBytes();
    for (const ParameterBlock::Field &field : block.getFields()) {
      Value operand = op.getKernelOperands()[field.argument];
      if (field.kind == ParameterBlock::Kind::TensorMap) {
        if (auto map = operand.getDefiningOp<attn_gpu::TensorMapOp>())
          describe(map, field.offset, addTo(launch.tensor_maps));
        else
          reject(op);
        continue;
      }
      auto &parameter = addTo(launch.parameters);
      parameter.value = getField(operand, field);
      parameter.offset = field.offset;
      parameter.bytes = field.bytes;
    }
  }

  void addRequirement(attn_tile::RequireOp op, Id active) {
    auto &requirement = addTo(variant->requirements);
    requirement.value = choose(active, get(op.getCondition()), 1);
    requirement.message = op.getMessage();
    for (Value detail : op.getDetails())
      requirement.details.push_back(get(detail));
  }

  void addWorkspace(memref::AllocOp op, Id active) {
    if (!op.getType().getLayout().isIdentity())
      return (void)reject(op);
    Id elements = getStride(op, -1);
    int64_t perUnit =
        kWorkspaceAlignment /
        llvm::divideCeil(op.getType().getElementTypeBitWidth(), 8);
    Id units = emit(Opcode::CeilDiv, elements, constant(perUnit));
    Id bytes = choose(
        active, emit(Opcode::Mul, units, constant(kWorkspaceAlignment)), 0);
    workspaceOffsets[op] = variant->workspace_bytes;
    variant->workspace_bytes =
        emit(Opcode::Add, variant->workspace_bytes, bytes);
  }

  void translate(Region &region, Id active) {
    for (Operation &op : region.getOps())
      TypeSwitch<Operation *>(&op)
          .Case([&](attn_tile::LaunchOp launch) { addLaunch(launch, active); })
          .Case([&](attn_tile::RequireOp require) {
            addRequirement(require, active);
          })
          .Case([&](memref::AllocOp alloc) { addWorkspace(alloc, active); })
          .Case<memref::DeallocOp, attn_tile::AlarmOp>([](auto) {})
          .Case([&](scf::IfOp branch) {
            Id condition = get(branch.getCondition());
            translate(branch.getThenRegion(), choose(active, condition, 0));
            translate(branch.getElseRegion(),
                      choose(active, negate(condition), 0));
          })
          .Default([&](Operation *other) {
            if (!isMemoryEffectFree(other) ||
                (!isa<memref::ExtractStridedMetadataOp>(other) &&
                 llvm::any_of(other->getResults(), isView)))
              reject(other);
          });
  }

  SetVector<Operation *> &kernels;
  std::unique_ptr<bundle::VariantT> variant =
      std::make_unique<bundle::VariantT>();
  std::map<std::tuple<Opcode, int64_t, int64_t, int64_t>, Id> ids;
  DenseMap<Value, Id> computed, workspaceOffsets;
  bool isValid = true;
};

} // namespace

std::unique_ptr<bundle::VariantT>
mlir::attn::translateHostProgram(func::FuncOp function,
                                 SetVector<Operation *> &kernels) {
  return Translator(kernels).run(function);
}
