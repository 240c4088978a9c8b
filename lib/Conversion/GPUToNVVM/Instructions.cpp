//===- Instructions.cpp - The PTX that kernels are made of ----------------===//

#include "Instructions.h"
#include "attn/Dialect/Attn/IR/Schedule.h"
#include "attn/Support/Formats.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using namespace mlir::attn;
using ptx::Values;

//===----------------------------------------------------------------------===//
// Plumbing
//===----------------------------------------------------------------------===//

static Type getStruct(Type element, int64_t count) {
  return LLVM::LLVMStructType::getLiteral(element.getContext(),
                                          SmallVector<Type>(count, element));
}

static Values unpackStruct(ScalarBuilder &b, Value aggregate) {
  auto type = dyn_cast<LLVM::LLVMStructType>(aggregate.getType());
  if (!type)
    return {aggregate};
  return llvm::map_to_vector(llvm::seq<int64_t>(std::ssize(type.getBody())),
                             [&](int64_t field) -> Value {
                               return LLVM::ExtractValueOp::create(b, aggregate,
                                                                   field);
                             });
}

static Value packVector(ScalarBuilder &b, ValueRange elements) {
  Value vector = LLVM::PoisonOp::create(
      b, VectorType::get(std::ssize(elements), elements.front().getType()));
  for (auto [index, element] : llvm::enumerate(elements))
    vector = LLVM::InsertElementOp::create(b, vector, element,
                                           b.i32(static_cast<int64_t>(index)));
  return vector;
}

static Values unpackVector(ScalarBuilder &b, Value vector) {
  int64_t count = cast<VectorType>(vector.getType()).getNumElements();
  return llvm::map_to_vector(llvm::seq(count), [&](int64_t index) -> Value {
    return LLVM::ExtractElementOp::create(b, vector, b.i32(index));
  });
}

static Value toSharedPointer(ScalarBuilder &b, Value address) {
  return LLVM::IntToPtrOp::create(
      b, LLVM::LLVMPointerType::get(b.getContext(), 3), address);
}

static StringRef getConstraint(Type type) {
  if (type.isF32())
    return "f";
  switch (type.getIntOrFloatBitWidth()) {
  case 1:
    return "b";
  case 16:
    return "h";
  case 32:
    return "r";
  default:
    return "l";
  }
}

/// "{$first, ...}", for `count` operands.
static std::string listOperands(int64_t first, int64_t count) {
  auto names =
      llvm::map_range(llvm::seq(first, first + count), [](int64_t number) {
        return "$" + std::to_string(number);
      });
  return "{" + llvm::join(names, ", ") + "}";
}

/// Builds assembly whose operands are its results, and then `inputs`. It keeps
/// its place among other side effects. The results start out as `tied`, if
/// given.
static Values assemble(ScalarBuilder &b, const Twine &text, ValueRange inputs,
                       Type resultType = {}, int64_t results = 0,
                       ValueRange tied = {}) {
  SmallVector<std::string> constraints;
  for (int64_t result = 0; result < results; ++result)
    constraints.push_back(("=" + getConstraint(resultType)).str());
  for (Type type : inputs.getTypes())
    constraints.emplace_back(getConstraint(type));
  for (size_t result : llvm::seq(tied.size()))
    constraints.push_back(std::to_string(result));
  constraints.emplace_back("~{memory}");
  Values operands(inputs);
  llvm::append_range(operands, tied);

  SmallVector<Type> types;
  if (results > 0)
    types.push_back(results == 1 ? resultType : getStruct(resultType, results));
  auto op = LLVM::InlineAsmOp::create(
      b, types, operands, text.str(), llvm::join(constraints, ","),
      /*has_side_effects=*/true, /*is_align_stack=*/false,
      LLVM::TailCallKind::None, LLVM::AsmDialectAttr(), ArrayAttr());
  return results == 0 ? Values() : unpackStruct(b, op.getRes());
}

/// For functions that have no NVVM op.
static Scalar callIntrinsic(ScalarBuilder &b, StringRef name, Value x) {
  return b.wrap(
      LLVM::CallIntrinsicOp::create(b, x.getType(), b.getStringAttr(name), x)
          .getResult(0));
}

static std::string getVectorSuffix(int64_t count) {
  return count == 1 ? "" : ".v" + std::to_string(count);
}

//===----------------------------------------------------------------------===//
// Threads
//===----------------------------------------------------------------------===//

Scalar ptx::getThread(ScalarBuilder &b) {
  return b.wrap(NVVM::ThreadIdXOp::create(b, b.getI32Type()));
}

Scalar ptx::getLane(ScalarBuilder &b) { return getThread(b) % kWarpSize; }

static Scalar shuffle(ScalarBuilder &b, Value value, Value lane,
                      NVVM::ShflKind kind) {
  Value all = b.i32(-1);
  return b.wrap(NVVM::ShflOp::create(b, value.getType(), all, value, lane,
                                     b.i32(kWarpSize - 1), kind, UnitAttr()));
}

Scalar ptx::shuffleFrom(ScalarBuilder &b, Value value, Value lane) {
  return shuffle(b, value, lane, NVVM::ShflKind::idx);
}

Scalar ptx::shuffleAcross(ScalarBuilder &b, Value value, int64_t distance) {
  return shuffle(b, value, b.i32(distance), NVVM::ShflKind::bfly);
}

Scalar ptx::sumLanes(ScalarBuilder &b, Value integer) {
  return b.wrap(NVVM::ReduxOp::create(b, integer.getType(), integer,
                                      NVVM::ReduxKind::ADD, b.i32(-1)));
}

Scalar ptx::voteAny(ScalarBuilder &b, Value condition) {
  return b.wrap(NVVM::VoteSyncOp::create(b, b.getI1Type(), b.i32(-1), condition,
                                         NVVM::VoteSyncKind::any));
}

//===----------------------------------------------------------------------===//
// Memory
//
// LLVM's and NVVM's ops for these take no predicate, nor cp.async a cache hint.
// A branch around each access would keep them from being in flight together.
//===----------------------------------------------------------------------===//

Values ptx::loadGlobal(ScalarBuilder &b, Value address, Type type,
                       int64_t count, Value condition, bool stale) {
  unsigned bits = llvm::alignTo(type.getIntOrFloatBitWidth(), 8);
  // There are no registers of 8 bits.
  Type held = type.isF32() ? type : b.getIntegerType(std::max(bits, 16U));
  std::string text;
  for (int64_t result = 0; result < count; ++result)
    text += llvm::formatv("mov.b{0} ${1}, 0; ", held.getIntOrFloatBitWidth(),
                          result);
  text += llvm::formatv("@${0} ld{5}.global{1}.b{2} {3}, [${4}];", count + 1,
                        getVectorSuffix(count), bits, listOperands(0, count),
                        count, stale ? ".relaxed.gpu" : "");
  Values values = assemble(b, text, {address, condition}, held, count);
  for (Value &value : values)
    value = isa<FloatType>(type) ? b.createOrFold<LLVM::BitcastOp>(type, value)
                                 : Value(b.wrap(value).to(type));
  return values;
}

Value ptx::loadElement(ScalarBuilder &b, Value address, Type type) {
  Value pointer = LLVM::IntToPtrOp::create(
      b, LLVM::LLVMPointerType::get(b.getContext(), 1), address);
  return LLVM::LoadOp::create(b, type, pointer);
}

void ptx::prefetch(ScalarBuilder &b, Value address, Value condition) {
  assemble(b, "@$1 prefetch.global.L2 [$0];", {address, condition});
}

void ptx::storeGlobal(ScalarBuilder &b, Value address, ValueRange values,
                      Value condition) {
  Values inputs = {condition, address};
  unsigned bits = values.front().getType().getIntOrFloatBitWidth();
  // There are no registers of 8 bits.
  for (Value value : values)
    inputs.push_back(bits == 8 ? b.wrap(value).to(b.getI16Type()) : value);
  assemble(b,
           llvm::formatv("@$0 st.global{0}.b{1} [$1], {2};",
                         getVectorSuffix(std::ssize(values)), bits,
                         listOperands(2, std::ssize(values))),
           inputs);
}

Values ptx::loadShared(ScalarBuilder &b, Value address, Type type,
                       int64_t count) {
  return unpackVector(b, LLVM::LoadOp::create(b, VectorType::get(count, type),
                                              toSharedPointer(b, address),
                                              countBytes(count, type)));
}

Value ptx::loadSharedIf(ScalarBuilder &b, Value address, Value condition) {
  return assemble(b, "mov.b32 $0, 0; @$2 ld.shared.b32 $0, [$1];",
                  {address, condition}, b.getI32Type(), 1)
      .front();
}

void ptx::storeShared(ScalarBuilder &b, Value address, ValueRange values) {
  Value vector = packVector(b, values);
  LLVM::StoreOp::create(b, vector, toSharedPointer(b, address),
                        4 * values.size());
}

void ptx::copyAsync(ScalarBuilder &b, Value to, Value from, int64_t bytes,
                    Value read, Value condition, bool evictFirst) {
  Values inputs = {to, from, read};
  if (condition)
    inputs.push_back(condition);
  // Only whole chunks can bypass L1.
  std::string copy = llvm::formatv(
      "{3}cp.async.{0}.shared.global{1} [$0], [$1], {2}, $2",
      bytes == 16 ? "cg" : "ca", evictFirst ? ".L2::cache_hint" : "", bytes,
      condition ? "@$3 " : "");
  assemble(b,
           evictFirst
               ? "{ .reg .b64 policy; "
                 "createpolicy.fractional.L2::evict_first.b64 policy, 1.0; " +
                     copy + ", policy; }"
               : copy + ";",
           inputs);
}

Scalar ptx::increment(ScalarBuilder &b, Value address, Value condition) {
  return b.wrap(
      assemble(
          b, "mov.b32 $0, 0; @$2 atom.relaxed.gpu.global.add.u32 $0, [$1], 1;",
          {address, condition}, b.getI32Type(), 1)
          .front());
}

//===----------------------------------------------------------------------===//
// Mbarriers and tensor copies
//===----------------------------------------------------------------------===//

Scalar ptx::elect(ScalarBuilder &b) {
  return b.wrap(
      NVVM::ElectSyncOp::create(b, b.getI1Type(), /*membermask=*/Value()));
}

void ptx::initBarrier(ScalarBuilder &b, Value barrier, int64_t arrivals,
                      Value condition) {
  NVVM::MBarrierInitOp::create(b, toSharedPointer(b, barrier), b.i32(arrivals),
                               condition);
}

// The NVVM op has no predicate, and a branch around it would cost ptxas its
// uniform registers.
void ptx::arrive(ScalarBuilder &b, Value barrier, Value condition) {
  assemble(b, "@$0 mbarrier.arrive.shared::cta.b64 _, [$1];",
           {condition, barrier});
}

void ptx::holdForCopies(ScalarBuilder &b, Value barrier) {
  assemble(b, "cp.async.mbarrier.arrive.shared::cta.b64 [$0];", barrier);
}

void ptx::send(ScalarBuilder &b, Value block, Value address, ValueRange values,
               Value barrier) {
  Values inputs = {block, address, barrier};
  llvm::append_range(inputs, values);
  auto count = static_cast<int64_t>(values.size());
  assemble(b,
           llvm::formatv("{{ .reg .b32 to, signal; "
                         "mapa.shared::cluster.u32 to, $1, $0; "
                         "mapa.shared::cluster.u32 signal, $2, $0; "
                         "st.async.shared::cluster.mbarrier::complete_tx::bytes"
                         "{0}.f32 [to], {1}, [signal]; }",
                         count == 1 ? "" : ".v4",
                         count == 1 ? "$3" : listOperands(3, count)),
           inputs);
}

void ptx::expectBytes(ScalarBuilder &b, Value barrier, int64_t bytes) {
  NVVM::MBarrierArriveExpectTxOp::create(b, Type(), toSharedPointer(b, barrier),
                                         b.i32(bytes), NVVM::MemScopeKind::CTA,
                                         /*relaxed=*/false,
                                         /*predicate=*/Value());
}

// The NVVM op for this loop also passes a time limit.
void ptx::waitForPhase(ScalarBuilder &b, Value barrier, Value parity) {
  assemble(b,
           "{ .reg .pred done; AGAIN: "
           "mbarrier.try_wait.parity.shared::cta.b64 done, [$0], $1; @!done "
           "bra AGAIN; }",
           {barrier, parity});
}

// With the NVVM op, ptxas forms the address of the map anew in each branch.
void ptx::copyTensor(ScalarBuilder &b, Value to, Value map,
                     ValueRange coordinates, Value barrier) {
  Values inputs = {to, map, barrier};
  llvm::append_range(inputs, coordinates);
  assemble(b,
           llvm::formatv(
               "cp.async.bulk.tensor.{0}d.shared::cluster.global.mbarrier::"
               "complete_tx::bytes [$0], [$1, {1}], [$2];",
               coordinates.size(), listOperands(3, std::ssize(coordinates))),
           inputs);
}

//===----------------------------------------------------------------------===//
// Tensor cores
//===----------------------------------------------------------------------===//

Values ptx::loadMatrices(ScalarBuilder &b, Value address, bool transpose) {
  return unpackStruct(
      b, NVVM::LdMatrixOp::create(
             b, getStruct(b.getI32Type(), 4), toSharedPointer(b, address), 4,
             transpose ? NVVM::MMALayout::col : NVVM::MMALayout::row,
             NVVM::LdStMatrixShapeAttr::get(b.getContext(), 8, 8),
             NVVM::LdStMatrixEltType::B16));
}

// NVVM has no op for this.
Value ptx::transposeMatrix(ScalarBuilder &b, Value block) {
  return assemble(b, "movmatrix.sync.aligned.m8n8.trans.b16 $0, $1;", block,
                  b.getI32Type(), 1)
      .front();
}

static NVVM::MMATypes getOperandType(Type element) {
  if (isFormat(element))
    return isa<Float8E5M2Type>(element) ? NVVM::MMATypes::e5m2
                                        : NVVM::MMATypes::e4m3;
  return element.isF16() ? NVVM::MMATypes::f16 : NVVM::MMATypes::bf16;
}

Values ptx::multiplyMatrices(ScalarBuilder &b, Type element, ValueRange left,
                             ValueRange right, ValueRange acc) {
  NVVM::MMATypes type = getOperandType(element);
  // The NVVM op takes no FP8.
  if (isFormat(element))
    return assemble(
        b,
        llvm::formatv("mma.sync.aligned.m16n8k32.row.col.f32.{0}.{0}.f32 {1}, "
                      "{2}, {3}, {1};",
                      stringifyMMATypes(type), listOperands(0, 4),
                      listOperands(4, 4), listOperands(8, 2)),
        Values(llvm::to_vector(llvm::concat<Value>(left, right))),
        b.getF32Type(), 4, acc);
  // The op wants pairs of f16 as vectors, but pairs of bf16 as integers.
  Type pair =
      element.isF16() ? Type(VectorType::get(2, element)) : b.getI32Type();
  auto asOperands = [&](ValueRange registers) {
    return llvm::map_to_vector(registers, [&](Value value) {
      return b.createOrFold<LLVM::BitcastOp>(pair, value);
    });
  };
  Values a = asOperands(left), bs = asOperands(right);
  return unpackStruct(
      b, NVVM::MmaOp::create(
             b, getStruct(b.getF32Type(), 4), a, bs, acc,
             ArrayRef<int64_t>{16, 8, 16}, std::nullopt, std::nullopt,
             std::array{type, type},
             std::array{NVVM::MMALayout::row, NVVM::MMALayout::col}));
}

// The NVVM op takes no operand from registers.
Values ptx::startProduct(ScalarBuilder &b, Type element, int64_t columns,
                         const LeftOperand &left, const MatrixDescriptor &right,
                         bool transposeRight, ValueRange acc) {
  int64_t results = columns / 2;
  Values inputs;
  std::string setUp;
  // Only the low word varies, and ptxas keeps it in a uniform register.
  auto addDescriptor = [&](StringRef name, const MatrixDescriptor &matrix) {
    int64_t mode = matrix.swizzle == 0 ? 0 : 8 - llvm::Log2_64(matrix.swizzle);
    setUp += llvm::formatv(".reg .b64 {0}; mov.b64 {0}, {{${1}, {2}}; ", name,
                           results + inputs.size(),
                           mode << 30 | matrix.groupStride / 16);
    inputs.push_back(matrix.start +
                     (matrix.offset / 16 + (matrix.leadingStride / 16 << 16)));
    return name.str();
  };
  const auto *fragment = std::get_if<Values>(&left);
  if (fragment)
    inputs = *fragment;
  std::string a = fragment
                      ? listOperands(results, 4)
                      : addDescriptor("left", std::get<MatrixDescriptor>(left));
  addDescriptor("right", right);
  // Only 16-bit operands can be transposed.
  std::string transposes =
      isFormat(element) ? ""
                        : llvm::formatv("{0}, {1}", fragment ? "" : ", 0",
                                        int(transposeRight))
                              .str();
  return assemble(
      b,
      llvm::formatv(
          "{{ {0}wgmma.mma_async.sync.aligned.m64n{1}k{2}.f32.{3}.{3} {4}, "
          "{5}, "
          "right, {6}, 1, 1{7}; }",
          setUp, columns, getProductDepth(element),
          stringifyMMATypes(getOperandType(element)), listOperands(0, results),
          a, int(!acc.empty()), transposes),
      inputs, b.getF32Type(), results, acc);
}

Values ptx::pin(ScalarBuilder &b, ValueRange values) {
  return assemble(b, "", {}, values.front().getType(), std::ssize(values),
                  values);
}

//===----------------------------------------------------------------------===//
// Arithmetic
//===----------------------------------------------------------------------===//

Value ptx::packWord(ScalarBuilder &b, ValueRange parts) {
  return LLVM::BitcastOp::create(b, b.getI32Type(), packVector(b, parts));
}

Values ptx::unpackWord(ScalarBuilder &b, Value word, int64_t parts) {
  return unpackVector(
      b, LLVM::BitcastOp::create(
             b, VectorType::get(parts, b.getIntegerType(32 / parts)), word));
}

Value ptx::packPair(ScalarBuilder &b, Value low, Value high, Type element) {
  Value pair = LLVM::FPTruncOp::create(b, VectorType::get(2, element),
                                       packVector(b, {low, high}));
  return LLVM::BitcastOp::create(b, b.getI32Type(), pair);
}

Values ptx::unpackPair(ScalarBuilder &b, Value pair, Type element) {
  Value narrow = LLVM::BitcastOp::create(b, VectorType::get(2, element), pair);
  return unpackVector(
      b, LLVM::FPExtOp::create(b, VectorType::get(2, b.getF32Type()), narrow));
}

/// Assembly without side effects, from words to a word.
static Scalar compute(ScalarBuilder &b, const Twine &text, ValueRange inputs) {
  SmallVector<StringRef> constraints(inputs.size(), "r");
  return b.wrap(LLVM::InlineAsmOp::create(b, b.getI32Type(), inputs, text.str(),
                                          "=r," + llvm::join(constraints, ","),
                                          /*has_side_effects=*/false,
                                          /*is_align_stack=*/false,
                                          LLVM::TailCallKind::None,
                                          LLVM::AsmDialectAttr(), ArrayAttr())
                    .getRes());
}

static StringRef getPairType(Type element) {
  return element.isF16() ? "f16x2" : "bf16x2";
}

// As assembly, so that LLVM neither splits the pairs nor widens them.
Value ptx::fmaPairs(ScalarBuilder &b, Value a, Value factor, Value addend,
                    Type element) {
  return compute(b, "fma.rn." + getPairType(element) + " $0, $1, $2, $3;",
                 {a, factor, addend});
}

Value ptx::maxPairs(ScalarBuilder &b, Value first, Value second, Type element) {
  return compute(b, "max." + getPairType(element) + " $0, $1, $2;",
                 {first, second});
}

Scalar ptx::selectBits(ScalarBuilder &b, Value mask, Value yes, Value no) {
  return compute(b, "lop3.b32 $0, $1, $2, $3, 0xCA;", {mask, yes, no});
}

Scalar ptx::permuteBytes(ScalarBuilder &b, Value low, Value high,
                         std::array<int, 4> choices) {
  return permuteBytes(b, low, high, choices, b.i32(0));
}

Scalar ptx::permuteBytes(ScalarBuilder &b, Value low, Value high,
                         std::array<int, 4> choices, Scalar skip) {
  int64_t selector = 0;
  for (int choice : llvm::reverse(choices))
    selector = selector * 16 + choice;
  return b.wrap(NVVM::PermuteOp::create(b, b.getI32Type(), low, high,
                                        skip * 0x1111 + selector,
                                        NVVM::PermuteMode::DEFAULT));
}

Values ptx::widenE4M3(ScalarBuilder &b, Value bytes) {
  Values pairs = unpackVector(
      b, LLVM::BitcastOp::create(b, VectorType::get(2, b.getI16Type()), bytes));
  for (Value &pair : pairs) {
    pair = LLVM::BitcastOp::create(b, VectorType::get(2, b.getI8Type()), pair);
    pair = NVVM::ConvertF8x2ToF16x2Op::create(
        b, VectorType::get(2, b.getF16Type()), pair, /*relu=*/false,
        b.getType<Float8E4M3FNType>());
    pair = LLVM::BitcastOp::create(b, b.getI32Type(), pair);
  }
  return pairs;
}

Value ptx::narrowToFp8(ScalarBuilder &b, ValueRange values, Type format) {
  Values pairs;
  for (size_t low : {0, 2})
    pairs.push_back(NVVM::ConvertF32x2ToF8x2Op::create(
        b, b.getI16Type(), values[low + 1], values[low],
        NVVM::FPRoundingMode::RN, NVVM::SaturationMode::SATFINITE,
        /*relu=*/false, format));
  return LLVM::BitcastOp::create(b, b.getI32Type(), packVector(b, pairs));
}

Scalar ptx::exp2(ScalarBuilder &b, Value x) {
  return callIntrinsic(b, "llvm.nvvm.ex2.approx.ftz.f32", x);
}

Scalar ptx::log2(ScalarBuilder &b, Value x) {
  return callIntrinsic(b, "llvm.nvvm.lg2.approx.ftz.f", x);
}

Scalar ptx::rsqrt(ScalarBuilder &b, Value x) {
  return callIntrinsic(b, "llvm.nvvm.rsqrt.approx.ftz.f", x);
}

Scalar ptx::reciprocal(ScalarBuilder &b, Value x) {
  return b.wrap(NVVM::RcpApproxFtzF32Op::create(b, x.getType(), x));
}
