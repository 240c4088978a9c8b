//===- Parser.cpp - The syntax of PTX -------------------------------------===//

#include "Parser.h"

#include "Emulator.h"

#include <algorithm>
#include <bit>
#include <cctype>
#include <charconv>
#include <utility>

namespace attn::emulator::ptx {
namespace {

/// Yields words, such as `ld.shared::cta.b32`, and single punctuation marks.
class Lexer {
public:
  explicit Lexer(std::string_view text) : rest(text) { take(); }

  /// Empty at the end of the text.
  std::string_view peek() const { return token; }
  unsigned line() const { return currentLine; }

  std::string_view take() {
    std::string_view taken = token;
    skipSpace();
    token = rest.substr(0, tokenLength());
    rest.remove_prefix(token.size());
    return taken;
  }

private:
  size_t through(std::string_view end) const {
    size_t at = rest.find(end, 1);
    return at == std::string_view::npos ? rest.size() : at + end.size();
  }

  void skipSpace() {
    while (!rest.empty()) {
      size_t length = 1;
      if (rest.starts_with("//"))
        length = through("\n");
      else if (rest.starts_with("/*"))
        length = through("*/");
      else if (!std::isspace(static_cast<unsigned char>(rest.front())))
        return;
      currentLine += std::ranges::count(rest.substr(0, length), '\n');
      rest.remove_prefix(length);
    }
  }

  size_t tokenLength() const {
    if (rest.starts_with('"'))
      return through("\"");
    size_t length = 0;
    while (length < rest.size()) {
      unsigned char c = rest[length];
      if (std::isalnum(c) || c == '_' || c == '$' || c == '%' || c == '.')
        ++length;
      else if (rest.substr(length).starts_with("::"))
        length += 2;
      else
        break;
    }
    return std::max<size_t>(length, 1);
  }

  std::string_view rest;
  std::string_view token;
  unsigned currentLine = 1;
};

class Parser {
public:
  explicit Parser(std::string_view text) : lexer(text) {}

  Module parseModule() && {
    while (!lexer.peek().empty())
      parseDirective();
    if (module.kernelName.empty())
      error("the PTX has no kernel");
    return std::move(module);
  }

private:
  template <typename... Parts>
  [[noreturn]] void error(const Parts &...parts) const {
    fail("PTX line ", lexer.line(), ": ", parts...);
  }

  std::string take() {
    if (lexer.peek().empty())
      error("the PTX ends too soon");
    return std::string(lexer.take());
  }

  bool accept(std::string_view token) {
    if (lexer.peek() != token)
      return false;
    lexer.take();
    return true;
  }

  void expect(std::string_view token) {
    if (!accept(token))
      error("expected '", token, "' but found '", lexer.peek(), "'");
  }

  uint64_t toNumber(std::string_view digits, int base = 10) const {
    uint64_t value = 0;
    auto [stop, status] =
        std::from_chars(digits.begin(), digits.end(), value, base);
    if (status != std::errc() || stop != digits.end())
      error("unsupported number '", digits, "'");
    return value;
  }

  /// The bits of an integer or a float. A decimal fraction is taken as an f32.
  uint64_t parseNumber() {
    bool negative = accept("-");
    std::string text = take();
    if (text.find('.') != std::string::npos) {
      float real = std::strtof(text.c_str(), nullptr);
      return std::bit_cast<uint32_t>(negative ? -real : real);
    }
    if (text.ends_with('U'))
      text.pop_back();
    bool hexadecimal =
        text.size() > 2 && text[0] == '0' && text.find_first_of("xXfFdD") == 1;
    uint64_t value =
        hexadecimal ? toNumber(text.substr(2), 16) : toNumber(text);
    return negative ? -value : value;
  }

  /// The width of a type such as `.f32` or `.f16x2`.
  unsigned parseTypeBits() {
    std::string type = take();
    if (type == ".pred")
      return 1;
    if (type.ends_with("16x2"))
      return 32;
    size_t digits = type.find_first_of("1368");
    if (digits == std::string::npos)
      error("unsupported type '", type, "'");
    return toNumber(type.substr(digits));
  }

  void parseDirective() {
    if (accept(".version") || accept(".address_size")) {
      take();
    } else if (accept(".target")) {
      std::string target = take();
      if (!target.starts_with("sm_"))
        error("unsupported target '", target, "'");
      // A letter may follow, as in sm_90a.
      module.architecture = toNumber(
          target.substr(3, target.find_first_not_of("0123456789", 3) - 3));
    } else if (accept(".extern")) {
      parseDynamicShared();
    } else if (accept(".entry")) {
      parseKernel();
    } else if (!accept(".visible")) {
      error("unsupported directive '", lexer.peek(), "'");
    }
  }

  void parseDynamicShared() {
    expect(".shared");
    if (accept(".align"))
      parseNumber();
    parseTypeBits();
    module.sharedNames.push_back(take());
    for (std::string_view token : {"[", "]", ";"})
      expect(token);
  }

  void parseKernel() {
    if (!module.kernelName.empty())
      error("the PTX has more than one kernel");
    module.kernelName = take();
    expect("(");
    while (!accept(")")) {
      parseParameter();
      accept(",");
    }
    auto parseProduct = [&] {
      unsigned product = parseNumber();
      while (accept(","))
        product *= parseNumber();
      return product;
    };
    while (!accept("{")) {
      if (accept(".explicitcluster"))
        continue;
      if (accept(".maxntid") || accept(".reqntid")) {
        module.maxThreads = parseProduct();
      } else if (accept(".reqnctapercluster")) {
        module.clusterBlocks = parseProduct();
      } else if (accept(".minnctapersm") || accept(".maxnreg")) {
        parseNumber();
      } else {
        error("unsupported directive '", lexer.peek(), "'");
      }
    }
    parseScope(std::nullopt);
  }

  void parseParameter() {
    expect(".param");
    unsigned alignment = accept(".align") ? parseNumber() : 1;
    unsigned bytes = parseTypeBits() / 8;
    alignment = std::max({alignment, bytes, 1U});
    // These describe what a pointer points at.
    if (accept(".ptr")) {
      accept(".global");
      if (accept(".align"))
        parseNumber();
    }
    std::string name = take();
    if (accept("[")) {
      bytes *= parseNumber();
      expect("]");
    }
    unsigned offset =
        (module.parameterBytes + alignment - 1) / alignment * alignment;
    module.parameterOffsets[name] = offset;
    module.parameterBytes = offset + bytes;
  }

  void parseScope(std::optional<unsigned> parent) {
    unsigned scope = module.scopes.size();
    module.scopes.emplace_back().parent = parent;
    while (!accept("}")) {
      if (accept("{")) {
        parseScope(scope);
      } else if (accept(".reg")) {
        parseRegisters(module.scopes[scope]);
      } else if (accept(".pragma")) {
        take();
        expect(";");
      } else if (lexer.peek().starts_with('.')) {
        error("unsupported directive '", lexer.peek(), "'");
      } else if (!accept(";")) {
        parseStatementOrLabel(scope);
      }
    }
  }

  void parseRegisters(Scope &scope) {
    unsigned bits = parseTypeBits();
    do {
      std::string name = take();
      if (accept("<")) {
        name += '<';
        parseNumber();
        expect(">");
      }
      scope.registerBits[name] = bits;
    } while (accept(","));
    expect(";");
  }

  void parseStatementOrLabel(unsigned scope) {
    Statement statement;
    statement.line = lexer.line();
    statement.scope = scope;
    if (accept("@"))
      statement.guard = parseOperand();
    statement.opcode = take();
    if (accept(":")) {
      module.scopes[scope].labels[statement.opcode] = module.statements.size();
      return;
    }
    if (!accept(";"))
      statement.operands = parseOperands(";");
    module.statements.push_back(std::move(statement));
  }

  std::vector<Operand> parseOperands(std::string_view end) {
    std::vector<Operand> operands;
    do
      operands.push_back(parseOperand());
    while (accept(","));
    expect(end);
    return operands;
  }

  Operand parseOperand() {
    Operand operand;
    if (accept("{")) {
      operand.kind = Operand::Kind::List;
      operand.elements = parseOperands("}");
    } else if (accept("[")) {
      operand.kind = Operand::Kind::Address;
      operand.elements = parseOperands("]");
      operand.value = std::exchange(operand.elements.front().value, 0);
    } else if (lexer.peek().find_first_of("-0123456789") == 0) {
      operand.kind = Operand::Kind::Number;
      operand.value = parseNumber();
    } else {
      operand.negated = accept("!");
      operand.name = take();
      if (accept("+"))
        operand.value = parseNumber();
    }
    if (!accept("|"))
      return operand;
    Operand pair;
    pair.kind = Operand::Kind::List;
    pair.elements = {std::move(operand), parseOperand()};
    return pair;
  }

  Lexer lexer;
  Module module;
};

} // namespace

Module parse(std::string_view text) { return Parser(text).parseModule(); }

} // namespace attn::emulator::ptx
