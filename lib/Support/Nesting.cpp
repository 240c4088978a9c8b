//===- Nesting.cpp - Bounds on what MLIR text may cost --------------------===//

#include "attn/Support/Nesting.h"
#include "mlir/Support/LLVM.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringMap.h"
#include "llvm/ADT/Twine.h"

using namespace mlir;
using namespace mlir::attn;

static constexpr size_t kMaxDepth = 64;

/// Of an alias, or of what stands in angle brackets. Affine operators, the
/// dimensions of a memref and aliases of aliases all nest without brackets, but
/// each level takes at least a character.
static constexpr size_t kMaxCharacters = 4096;

/// Printing, in a diagnostic too, writes out each use of an alias.
static constexpr size_t kMaxExpandedMiB = 512;

/// Converting a number takes time that is cubic in its length, or in its
/// type's.
static constexpr size_t kMaxDigits = 256;
static constexpr size_t kMaxIntegerBits = 4096;

/// For `%a#9`, the parser makes room for ten values, before it knows `%a`.
static constexpr size_t kMaxNumberedResults = 1 << 18;

//===----------------------------------------------------------------------===//
// Tokens
//===----------------------------------------------------------------------===//

static bool isInWord(char c) {
  return llvm::isAlnum(c) || c == '_' || c == '$' || c == '.';
}

static StringRef skipBlanks(StringRef text) {
  constexpr auto kBlanks = StringLiteral::withInnerNUL(" \t\n\r\0");
  for (text = text.ltrim(kBlanks); text.starts_with("//");
       text = text.ltrim(kBlanks))
    text = text.substr(text.find_first_of("\r\n"));
  return text;
}

/// `text` after its first token. MLIR's own lexer is private.
static StringRef skipToken(StringRef text) {
  if (text.consume_front("->"))
    return text;
  char first = text.front();
  text = text.drop_front();
  if (first == '"') {
    while (!text.empty() && text.front() != '"')
      text = text.substr(text.front() == '\\' ? 2 : 1);
    return text.substr(1);
  }
  if (!StringRef("#!%^@").contains(first))
    return isInWord(first) ? text.drop_while(isInWord) : text;
  if (!text.empty() && llvm::isDigit(text.front()))
    return text.drop_while(llvm::isDigit);
  return text.drop_while([](char c) { return isInWord(c) || c == '-'; });
}

static bool isAlias(StringRef token) {
  return token.starts_with("#") || token.starts_with("!");
}

/// Whether `token`, which is outside all brackets and before `rest`, is the
/// name of an op. Nothing else marks the end of the last alias.
static bool isOpName(StringRef token, StringRef rest) {
  if (token.starts_with("\""))
    return rest.starts_with("(");
  return token == "module" ||
         (llvm::isAlpha(token.front()) && token.contains('.'));
}

//===----------------------------------------------------------------------===//
// Limits
//===----------------------------------------------------------------------===//

/// The width of a type such as `i32`, which may end a shape; otherwise 0.
static uint64_t getIntegerBits(StringRef token) {
  token = token.ltrim("0123456789x");
  uint64_t bits = 0;
  bool isType = (token.consume_front("i") || token.consume_front("si") ||
                 token.consume_front("ui")) &&
                !token.consumeInteger(10, bits);
  return isType ? bits : 0;
}

/// A resource is a string of bytes, of which the first four are the alignment
/// that the parser allocates it with.
static bool isOveraligned(StringRef resource) {
  return resource.consume_front("\"0x") && resource.size() > 8 &&
         resource.substr(2, 6) != "000000";
}

namespace {
/// Adds up the highest result number that each name is used with.
class ResultCounter {
public:
  size_t add(StringRef token) {
    StringRef name = std::exchange(previous, token);
    if (uint32_t number = 0; name.starts_with("%") &&
                             token.consume_front("#") &&
                             !token.getAsInteger(10, number)) {
      uint32_t &known = highest[name];
      total += std::max(known, number) - known;
      known = std::max(known, number);
    }
    return total;
  }

private:
  StringRef previous;
  llvm::StringMap<uint32_t> highest;
  size_t total = 0;
};
} // namespace

/// Updates the stack of `open` brackets. The `<=` and `>=` of an affine set are
/// no brackets, and always stand within parentheses.
static void trackBrackets(char token, SmallVectorImpl<char> &open) {
  constexpr StringLiteral kOpening = "([{<", kClosing = ")]}>";
  if (kOpening.contains(token))
    return open.push_back(token);
  while (token == ')' && !open.empty() && open.back() == '<')
    open.pop_back();
  if (!open.empty() && kClosing[kOpening.find(open.back())] == token)
    open.pop_back();
}

// What follows a syntax error may be misjudged, but the parser stops there.
std::optional<NestingError> attn::findNestingError(StringRef text) {
  SmallVector<char> open;
  llvm::StringMap<size_t> aliasCharacters;
  // The entry of the alias whose definition is being read.
  size_t *defining = nullptr;
  size_t characters = 0, expanded = 0;
  ResultCounter results;
  bool inResources = false;
  for (text = skipBlanks(text); !text.empty();) {
    StringRef token = text.drop_back(skipToken(text).size());
    text = skipBlanks(text.drop_front(token.size()));
    if (open.empty() && isAlias(token) && text.consume_front("=")) {
      defining = &aliasCharacters[token];
      characters = 0;
      text = skipBlanks(text);
      continue;
    }
    if (open.empty() && isOpName(token, text))
      defining = nullptr;

    auto alias = aliasCharacters.find(token);
    size_t size = alias == aliasCharacters.end() ? token.size() : alias->second;
    expanded += size;
    // A long constant is printed as a string, in which nothing nests.
    characters += !defining && token.front() == '"' ? 1 : size;
    if (defining)
      *defining = characters;
    else if (!llvm::is_contained(open, '<'))
      characters = 0;
    trackBrackets(token.front(), open);

    auto refuse = [&](const Twine &message) {
      return NestingError{SMLoc::getFromPointer(token.begin()), message.str()};
    };
    if (open.size() > kMaxDepth)
      return refuse("brackets nest at most " + Twine(kMaxDepth) + " deep");
    if (characters > kMaxCharacters)
      return refuse("a type or an attribute has at most " +
                    Twine(kMaxCharacters) +
                    " characters, with its aliases written out");
    if (expanded > kMaxExpandedMiB << 20)
      return refuse("a text has at most " + Twine(kMaxExpandedMiB) +
                    " MiB, with its aliases written out");
    if (llvm::isDigit(token.front()) && token.size() > kMaxDigits)
      return refuse("a number has at most " + Twine(kMaxDigits) + " digits");
    if (getIntegerBits(token) > kMaxIntegerBits)
      return refuse("an integer type has at most " + Twine(kMaxIntegerBits) +
                    " bits");
    inResources =
        !open.empty() && (inResources || token == "dialect_resources");
    if (inResources && isOveraligned(token))
      return refuse("a resource is aligned to at most 128 bytes");
    if (results.add(token) > kMaxNumberedResults)
      return refuse("the highest result numbers of all names add up to at "
                    "most " +
                    Twine(kMaxNumberedResults));
  }
  return std::nullopt;
}
