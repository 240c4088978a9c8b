//===- Fields.cpp - The fields of a config.json ---------------------------===//

#include "Fields.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/FormatVariadic.h"

using namespace llvm;
using namespace mlir::attn;

static constexpr int64_t kMaxCount = 1 << 20;

std::string mlir::attn::explain(StringRef name, StringRef expected,
                                const json::Value &value) {
  return formatv("'{0}' must be {1}, but is {2}", name, expected,
                 formatv("{0}", value).str().substr(0, 80));
}

bool mlir::attn::isSet(const json::Value &value) {
  if (const json::Array *list = value.getAsArray())
    return any_of(*list, isSet);
  if (const json::Object *object = value.getAsObject())
    return !object->empty();
  return value.getAsBoolean().value_or(false) || value.getAsNumber() > 0 ||
         !value.getAsString().value_or("").empty();
}

StringRef mlir::attn::findField(const json::Object &object,
                                function_ref<bool(StringRef)> hasSuchName) {
  StringRef first;
  for (const auto &[name, value] : object)
    if ((first.empty() || StringRef(name) < first) && isSet(value) &&
        hasSuchName(name))
      first = name;
  return first;
}

void Fields::fail(const Twine &message) {
  if (error.empty())
    error = message.str();
}

void Fields::refuse(StringRef name, StringRef expected,
                    const json::Value &value) {
  fail(explain(name, expected, value));
}

void Fields::require(StringRef name, bool holds, StringRef expected) {
  if (const json::Value *value = find({name}).second; value && !holds)
    refuse(name, expected, *value);
}

void Fields::refuseUnknown(const json::Object &scope,
                           function_ref<bool(StringRef)> isUnknown) {
  if (StringRef name = findField(scope, isUnknown); !name.empty())
    fail("attnc does not know how '" + name.take_front(80) +
         "' changes attention");
}

std::pair<StringRef, const json::Value *> Fields::find(Names names) const {
  for (const json::Object *scope : scopes) {
    bool isNull = false;
    for (StringRef name : names) {
      const json::Value *value = scope->get(name);
      if (value && !value->getAsNull())
        return {name, value};
      isNull |= value != nullptr;
    }
    if (isNull)
      break;
  }
  return {};
}

int64_t Fields::toCount(StringRef name, const json::Value &value) {
  int64_t count = value.getAsInteger().value_or(0);
  if (count >= 1 && count <= kMaxCount)
    return count;
  refuse(name, formatv("a whole number from 1 to {0}", kMaxCount).str(), value);
  return 1;
}

std::optional<int64_t> Fields::getCount(Names names) {
  auto [name, value] = find(names);
  return value ? std::optional(toCount(name, *value)) : std::nullopt;
}

int64_t Fields::requireCount(Names names) {
  std::optional<int64_t> count = getCount(names);
  if (!count)
    fail("it has no '" + *names.begin() + "'");
  return count.value_or(1);
}

bool Fields::isOn(Names names, bool otherwise) {
  auto [name, value] = find(names);
  if (value && !value->getAsBoolean() && !value->getAsNumber())
    refuse(name, "a number, true or false", *value);
  return value ? isSet(*value) : otherwise;
}

StringRef Fields::getString(StringRef name) const {
  const json::Value *value = find({name}).second;
  return value ? value->getAsString().value_or("") : "";
}

const json::Object *Fields::getObject(StringRef name) {
  const json::Value *value = find({name}).second;
  const json::Object *object = value ? value->getAsObject() : nullptr;
  require(name, object != nullptr, "an object");
  return object;
}

ArrayRef<json::Value> Fields::getList(Names names) {
  auto [name, value] = find(names);
  if (!value)
    return {};
  const json::Array *list = value->getAsArray();
  if (list && !list->empty() && list->size() <= kMaxLayers)
    return {list->data(), list->size()};
  refuse(name, formatv("a list of 1 to {0} layers", kMaxLayers).str(), *value);
  return {};
}
