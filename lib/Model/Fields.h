//===- Fields.h - The fields of a config.json -------------------*- C++ -*-===//

#ifndef ATTN_LIB_MODEL_FIELDS_H
#define ATTN_LIB_MODEL_FIELDS_H

#include "llvm/ADT/STLFunctionalExtras.h"
#include "llvm/Support/JSON.h"

namespace mlir::attn {

inline constexpr size_t kMaxLayers = 4096;

/// Says that the field `name` has a wrong `value`.
std::string explain(llvm::StringRef name, llvm::StringRef expected,
                    const llvm::json::Value &value);

/// Whether `value` asks for something. Files say no in many ways.
bool isSet(const llvm::json::Value &value);

/// The first field, by the alphabet, that is set and has such a name.
llvm::StringRef
findField(const llvm::json::Object &object,
          llvm::function_ref<bool(llvm::StringRef)> hasSuchName);

/// Reads fields that families name differently. After an error it carries on
/// with harmless values, and keeps the first message.
class Fields {
public:
  using Names = std::initializer_list<llvm::StringRef>;

  void fail(const llvm::Twine &message);
  void refuse(llvm::StringRef name, llvm::StringRef expected,
              const llvm::json::Value &value);
  /// Refuses the field `name`, if there is one, unless it `holds`.
  void require(llvm::StringRef name, bool holds, llvm::StringRef expected);
  /// Refuses a field of `scope` that is set and has such a name.
  void refuseUnknown(const llvm::json::Object &scope,
                     llvm::function_ref<bool(llvm::StringRef)> isUnknown);

  /// The first of `names` that is set. A null overrides a default.
  std::pair<llvm::StringRef, const llvm::json::Value *> find(Names names) const;

  int64_t toCount(llvm::StringRef name, const llvm::json::Value &value);
  std::optional<int64_t> getCount(Names names);
  int64_t requireCount(Names names);
  /// Whether a switch is on, or a size is above 0.
  bool isOn(Names names, bool otherwise = false);
  llvm::StringRef getString(llvm::StringRef name) const;
  /// Null if there is none.
  const llvm::json::Object *getObject(llvm::StringRef name);
  /// A list with an entry for each layer.
  llvm::ArrayRef<llvm::json::Value> getList(Names names);

  /// Where a field is looked for, in order.
  llvm::SmallVector<const llvm::json::Object *> scopes;
  std::string error;
};

} // namespace mlir::attn

#endif // ATTN_LIB_MODEL_FIELDS_H
