//===- Nesting.cpp - Bounds on how deeply MLIR text nests -----------------===//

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

//===----------------------------------------------------------------------===//
// Tokens
//===----------------------------------------------------------------------===//

static bool isInWord(char c) {
  return llvm::isAlnum(c) || c == '_' || c == '$' || c == '.';
}

static StringRef skipBlanks(StringRef text) {
  for (text = text.ltrim(); text.starts_with("//"); text = text.ltrim())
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
  if (!StringRef("#!%^").contains(first))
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
  size_t characters = 0;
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
    characters += alias == aliasCharacters.end() ? token.size() : alias->second;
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
  }
  return std::nullopt;
}
