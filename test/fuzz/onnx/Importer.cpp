// Any bytes are an ONNX model that imports to valid IR, or are refused as bad input.
#include "../../../lib/Import/Formats.h"

#include "acc/Support/Error.h"

#include "mlir/IR/Verifier.h"

#include <cstdlib>

namespace {

void importAndRead(std::string_view bytes, mlir::MLIRContext &context) {
  // No such folder exists, so external data is never found.
  std::unique_ptr<acc::Source> source = acc::readOnnx(bytes, "/nonexistent/model.onnx", context);
  acc::Specialisation wanted{source->fixedBatch().value_or(2)};
  for (const std::string &name : source->symbolicDims())
    wanted.dims[name] = 3;
  mlir::OwningOpRef<mlir::ModuleOp> module = source->import(wanted);
  if (!module)
    return;
  if (failed(verify(*module)))
    std::abort();
  for (acc::StateOp state : module->getOps<acc::StateOp>())
    if (source->hasWeight(state))
      source->readWeight(state, [](std::string_view) {});
  source->exportSections();
  acc::Source::restore(source->graphBytes(), context);
}

} // namespace

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name.
extern "C" int LLVMFuzzerTestOneInput(const char *data, size_t size) {
  mlir::DialectRegistry registry;
  acc::registerDialects(registry);
  mlir::MLIRContext context(registry, mlir::MLIRContext::Threading::DISABLED);
  context.loadAllAvailableDialects();
  mlir::ScopedDiagnosticHandler quiet(&context, [](mlir::Diagnostic &) {});
  try {
    importAndRead({data, size}, context);
  } catch (const acc::InputError &) {
    return 0;
  }
  return 0;
}
