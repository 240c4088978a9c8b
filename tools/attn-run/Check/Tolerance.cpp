//===- Tolerance.cpp - Decides whether results are right ------------------===//

#include "Tolerance.h"

#include <map>

using namespace mlir;
using namespace mlir::attn;
using namespace mlir::attn::run;

static constexpr double kLogarithmBound = 1e-3;

static double getRowBound(Type precision) {
  if (precision.isBF16())
    return 8e-3;
  return precision.isF16() ? 1e-3 : 1e-5;
}

/// Equal infinities are no distance apart, and a NaN is infinitely far.
static double getDistance(double got, double want) {
  if (got == want)
    return 0;
  return std::isunordered(got, want) ? HUGE_VAL : std::abs(got - want);
}

static double getRowError(ArrayRef<double> got, ArrayRef<double> want) {
  double distance = 0, length = 0;
  for (auto [x, y] : llvm::zip_equal(got, want)) {
    distance += std::pow(getDistance(x, y), 2);
    length += y * y;
  }
  return distance == 0 || std::isinf(distance) ? distance
                                               : std::sqrt(distance / length);
}

static std::string describe(Index index) {
  return llvm::formatv("[{0}]", llvm::make_range(index.begin(), index.end()));
}

namespace {
struct Comparison {
  const Tensor &got, &want, &plain;
  const Written &written;

  Finding judge(unsigned argument) const {
    Finding finding = measure(argument);
    if (finding.mismatch.empty())
      finding.mismatch = findStrayWrite();
    if (finding.mismatch.empty() && written.kind == Written::Kind::Output &&
        !written.precision.isF32())
      finding.mismatch = findOutlier();
    return finding;
  }

private:
  double getError(Index index) const {
    if (written.kind == Written::Kind::Output)
      return getRowError(got.getRow(index), want.getRow(index));
    double x = got.get(index).real, y = want.get(index).real;
    return written.kind == Written::Kind::Sum
               ? getDistance(std::log(x), std::log(y))
               : getDistance(x, y);
  }

  Finding measure(unsigned argument) const {
    bool isOutput = written.kind == Written::Kind::Output;
    Finding finding{argument, "error of a logarithm", 0, kLogarithmBound, {}};
    if (isOutput) {
      finding.measure = "relative error of a row";
      finding.bound = getRowBound(written.precision);
    }
    int64_t wrong = 0, total = 0;
    SmallVector<int64_t> worst;
    want.forEachIndex(isOutput, [&](Index index) {
      if (written.owners[index[0]] < 0)
        return;
      double error = getError(index);
      ++total;
      wrong += error >= finding.bound;
      if (error > finding.error) {
        finding.error = error;
        worst.assign(index.begin(), index.end());
      }
    });
    if (wrong > 0)
      finding.mismatch = llvm::formatv(
          "{0} of {1} are wrong; the worst is {2}, of sequence {3}", wrong,
          total, describe(worst), written.owners[worst[0]]);
    return finding;
  }

  std::string findStrayWrite() const {
    std::string mismatch;
    got.forEachIndex(0, [&](Index index) {
      if (mismatch.empty() && written.owners[index[0]] == Written::kUnowned &&
          !std::isnan(got.get(index).real))
        mismatch = describe(index) + " was written, but no sequence owns it";
    });
    return mismatch;
  }

  std::string findOutlier() const {
    struct Largest {
      double error = 0, plainError = 0, magnitude = 0;
    };
    std::map<int64_t, Largest> sequences;
    want.forEachIndex(1, [&](Index index) {
      if (written.owners[index[0]] < 0)
        return;
      Largest &most = sequences[written.owners[index[0]]];
      for (auto [x, y, rough] : llvm::zip_equal(
               got.getRow(index), want.getRow(index), plain.getRow(index))) {
        most.error = std::max(most.error, getDistance(x, y));
        most.plainError = std::max(most.plainError, getDistance(rough, y));
        most.magnitude = std::max(most.magnitude, std::abs(y));
      }
    });
    auto digits = static_cast<int>(
        cast<FloatType>(written.precision).getFPMantissaWidth());
    for (const auto &[sequence, most] : sequences) {
      if (most.error == 0)
        continue;
      double unit = std::ldexp(1, std::ilogb(most.magnitude) + 1 - digits);
      if (double bound = 2 * most.plainError + unit; most.error > bound)
        return llvm::formatv("an element of sequence {0} is off by {1:e2}, but "
                             "plain attention allows {2:e2}",
                             sequence, most.error, bound);
    }
    return {};
  }
};
} // namespace

static Finding judgeStored(unsigned argument, const Tensor &got,
                           const Tensor &want, const Tensor &margins) {
  Finding finding{argument, "error beyond rounding", 0, 0, {}};
  want.forEachIndex(1, [&](Index index) {
    for (auto [x, y, margin] : llvm::zip_equal(
             got.getRow(index), want.getRow(index), margins.getRow(index))) {
      if (std::isnan(x) && std::isnan(y))
        continue;
      if (double error = getDistance(x, y) - std::fmax(margin, 0);
          error > finding.error) {
        finding.error = error;
        finding.mismatch = llvm::formatv("row {0} has {1} instead of {2}",
                                         describe(index), x, y);
      }
    }
  });
  return finding;
}

/// Adds to `merged` the results of `op` as they would be had its first
/// partition taken all the keys.
static void mergeIntoFirst(PartialOp op, const Environment &actual,
                           ValueMap<Tensor> &merged) {
  auto widen = [&](Value buffer) -> Tensor * {
    if (!buffer)
      return nullptr;
    return &merged.insert_or_assign(buffer, actual.tensors.at(buffer).widen())
                .first->second;
  };
  SoftmaxBuffers parts{widen(op.getOut()), widen(op.getLse()),
                       widen(op.getMax()), widen(op.getSum())};
  Softmax empty{std::vector<double>(parts.out->getSize(3))};
  parts.out->forEachIndex(2, [&](Index index) {
    Softmax whole = parts.mergePartitions(index[0], index[1]);
    // A row that was not written stays as it is.
    if (std::isnan(whole.sum))
      return;
    for (int64_t part = 0; part < parts.out->getSize(2); ++part)
      parts.set({index[0], index[1], part}, part == 0 ? whole : empty);
  });
}

SmallVector<Finding> run::compare(func::FuncOp function,
                                  const Environment &actual,
                                  const Reference &exact,
                                  const Reference &plain) {
  ValueMap<Tensor> merged;
  SmallVector<Value> unjudged;
  for (PartialOp op : exact.freelyDivided) {
    SmallVector<Value> buffers = {op.getOut(), op.getLse(), op.getMax(),
                                  op.getSum()};
    llvm::erase(buffers, Value());
    // What went to the workspace is gone, and the rest means nothing alone.
    if (llvm::all_of(buffers, llvm::IsaPred<BlockArgument>))
      mergeIntoFirst(op, actual, merged);
    else
      unjudged.append(buffers);
  }

  SmallVector<Finding> findings;
  for (BlockArgument argument : function.getArguments()) {
    if (!exact.written.contains(argument) ||
        llvm::is_contained(unjudged, argument))
      continue;
    if (exact.written.at(argument).kind == Written::Kind::Stored) {
      findings.push_back(
          judgeStored(argument.getArgNumber(), actual.tensors.at(argument),
                      exact.results.at(argument), exact.margins.at(argument)));
      continue;
    }
    Comparison comparison{
        (merged.contains(argument) ? merged : actual.tensors).at(argument),
        exact.results.at(argument), plain.results.at(argument),
        exact.written.at(argument)};
    findings.push_back(comparison.judge(argument.getArgNumber()));
  }
  return findings;
}
