//===- Evaluation.cpp - The host's arithmetic for one call ----------------===//

#include "core/Evaluation.h"

#include <algorithm>

using namespace attn::bundle;
using namespace attn::runtime;

static std::optional<int64_t> divide(Opcode opcode, int64_t a, int64_t b) {
  if (b == 0 || (a == INT64_MIN && b == -1))
    return std::nullopt;
  if (opcode == Opcode::Rem)
    return a % b;
  bool roundsUp = opcode == Opcode::CeilDiv && a % b != 0 && (a < 0) == (b < 0);
  return a / b + roundsUp;
}

// Each call of a function runs this hundreds of times.
[[gnu::always_inline]] inline std::optional<int64_t>
Evaluation::compute(const ValueT &value, const Inputs &inputs) const {
  auto a = [&] { return values[value.a]; };
  auto b = [&] { return values[value.b]; };
  int64_t result = 0;
  auto unless = [&](bool overflows) {
    return overflows ? std::nullopt : std::optional(result);
  };
  switch (value.opcode) {
  case Opcode::Constant:
    return value.a;
  case Opcode::Scalar:
  case Opcode::Address:
    return inputs.arguments.getWord(value.a);
  case Opcode::Size:
    return inputs.arguments.getSize(value.a, value.b);
  case Opcode::Stride:
    return inputs.arguments.getStride(value.a, value.b);
  case Opcode::Workspace:
    return inputs.workspace;
  case Opcode::Processors:
    return inputs.processors;
  case Opcode::Alarm:
    return inputs.alarm;
  case Opcode::Add:
    return unless(__builtin_add_overflow(a(), b(), &result));
  case Opcode::Sub:
    return unless(__builtin_sub_overflow(a(), b(), &result));
  case Opcode::Mul:
    return unless(__builtin_mul_overflow(a(), b(), &result));
  case Opcode::Div:
  case Opcode::CeilDiv:
  case Opcode::Rem:
    return divide(value.opcode, a(), b());
  case Opcode::Min:
    return std::min(a(), b());
  case Opcode::Max:
    return std::max(a(), b());
  case Opcode::And:
    return a() & b();
  case Opcode::Or:
    return a() | b();
  case Opcode::Equal:
    return a() == b();
  case Opcode::NotEqual:
    return a() != b();
  case Opcode::Less:
    return a() < b();
  case Opcode::LessEqual:
    return a() <= b();
  case Opcode::Select:
    return a() ? b() : values[value.c];
  }
  __builtin_unreachable();
}

void Evaluation::run(const VariantT &variant, const Inputs &inputs) {
  values.resize(variant.values.size());
  int64_t *next = values.data();
  for (const auto &value : variant.values) {
    std::optional<int64_t> result = compute(*value, inputs);
    if (!result)
      return values.resize(next - values.data());
    *next++ = *result;
  }
}

const RequirementT *Evaluation::findUnmet(const VariantT &variant) const {
  for (const auto &requirement : variant.requirements)
    if (requirement->value < size() && values[requirement->value] == 0)
      return requirement.get();
  return nullptr;
}

std::string Evaluation::explain(const RequirementT &requirement) const {
  std::string text = requirement.message;
  for (size_t i = 0; i < requirement.details.size(); ++i) {
    uint32_t index = requirement.details[i];
    std::string hole = concat("{", i, "}");
    std::string detail = index < size() ? concat(values[index]) : "?";
    for (size_t at; (at = text.find(hole)) != std::string::npos;)
      text.replace(at, hole.size(), detail);
  }
  return text;
}
