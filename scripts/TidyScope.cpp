//===- TidyScope.cpp - Keeps clang-tidy out of system headers -------------===//
//
// clang-tidy reports nothing in a system header, but still walks MLIR's, which
// is most of its time. This plugin narrows the walk to the project's own
// declarations, as clangd does. tidy.py builds it.
//
//===----------------------------------------------------------------------===//

#include "clang/AST/ASTConsumer.h"
#include "clang/AST/ASTContext.h"
#include "clang/Frontend/FrontendPluginRegistry.h"

using namespace clang;

namespace {
struct Narrower : ASTConsumer {
  void HandleTranslationUnit(ASTContext &context) override {
    std::vector<Decl *> own;
    // The precompiled header, which this does not load, has only upstream's.
    for (Decl *declaration : context.getTranslationUnitDecl()->noload_decls())
      if (SourceLocation place = declaration->getLocation();
          place.isValid() &&
          !context.getSourceManager().isInSystemHeader(place))
        own.push_back(declaration);
    context.setTraversalScope(own);
  }
};

struct NarrowScope : PluginASTAction {
  std::unique_ptr<ASTConsumer> CreateASTConsumer(CompilerInstance &,
                                                 StringRef) override {
    return std::make_unique<Narrower>();
  }
  bool ParseArgs(const CompilerInstance &,
                 const std::vector<std::string> &) override {
    return true;
  }
  ActionType getActionType() override { return AddBeforeMainAction; }
};
} // namespace

static FrontendPluginRegistry::Add<NarrowScope> registration("attn-tidy-scope",
                                                             "");
