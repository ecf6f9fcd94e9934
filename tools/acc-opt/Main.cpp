#include "acc/Passes/Passes.h"

#include "mlir/Tools/mlir-opt/MlirOptMain.h"

int main(int argc, char **argv) {
  mlir::DialectRegistry registry;
  acc::registerDialects(registry);
  acc::registerAccPasses();
  return mlir::asMainReturnCode(
      mlir::MlirOptMain(argc, argv, "Runs acc's passes on a module\n", registry));
}
