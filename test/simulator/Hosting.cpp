#include "Scalars.h"
#include "Simulator.h"

#include "mlir/Dialect/Arith/Transforms/Passes.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"

#include <numbers>

namespace acc::simulator {

void hostKernel(ModuleOp loops) {
  LLVM::LLVMFuncOp kernel = *loops.getOps<LLVM::LLVMFuncOp>().begin();
  Block &body = kernel.front();
  ImplicitLocOpBuilder b(kernel.getLoc(), &body, body.begin());
  Type pointer = LLVM::LLVMPointerType::get(b.getContext());
  Type word = b.getI32Type();
  Type nothing = LLVM::LLVMVoidType::get(b.getContext());

  auto parameters = static_cast<int32_t>(body.getNumArguments());
  auto sets = kernel.getArgAttrOfType<TypeAttr>(0, LLVM::LLVMDialect::getByValAttrName());
  auto count = static_cast<int32_t>(
      sets ? DataLayout().getTypeSize(sets.getValue()) / sizeof(void *) : parameters);
  Value table = body.addArgument(pointer, b.getLoc());
  Value thread = body.addArgument(word, b.getLoc());
  Value block = body.addArgument(word, b.getLoc());
  auto entry = [&](int32_t index) -> Value {
    return LLVM::LoadOp::create(
        b, pointer, LLVM::GEPOp::create(b, pointer, pointer, table, ArrayRef<LLVM::GEPArg>{index}));
  };
  for (int32_t index = 0; index < parameters; ++index)
    body.getArgument(index).replaceAllUsesWith(sets ? table : entry(index));
  body.eraseArguments(0, parameters);
  kernel.removeArgAttrsAttr();
  kernel.setFunctionType(LLVM::LLVMFunctionType::get(nothing, {pointer, word, word}));
  kernel->setDiscardableAttrs(ArrayRef<NamedAttribute>());

  kernel.walk([&](Operation *op) {
    b.setInsertionPoint(op);
    SmallVector<Value> results;
    if (isa<NVVM::ThreadIdXOp, NVVM::BlockIdXOp>(op)) {
      results = {isa<NVVM::ThreadIdXOp>(op) ? thread : block};
    } else if (isa<NVVM::BlockIdYOp>(op)) {
      results = {arith::ConstantIntOp::create(b, 1, 32)};
    } else if (auto address = dyn_cast<LLVM::AddressOfOp>(op)) {
      results = {LLVM::AddrSpaceCastOp::create(b, address.getType(), entry(count + SharedMemory))};
    } else if (isa<NVVM::Barrier0Op>(op)) {
      LLVM::CallOp::create(b, LLVM::LLVMFunctionType::get(nothing, {}), entry(count + Barrier));
    } else if (auto shuffle = dyn_cast<NVVM::ShflOp>(op)) {
      Value bits = LLVM::BitcastOp::create(b, word, shuffle.getVal());
      auto call = LLVM::CallOp::create(b, LLVM::LLVMFunctionType::get(word, {word, word}),
                                       {entry(count + Shuffle), bits, shuffle.getOffset()});
      results = {LLVM::BitcastOp::create(b, shuffle.getType(), call.getResult())};
    } else if (auto vote = dyn_cast<NVVM::VoteSyncOp>(op)) {
      Value bit = arith::ExtUIOp::create(b, word, vote.getPred());
      results = {LLVM::CallOp::create(b, LLVM::LLVMFunctionType::get(word, {word}),
                                      {entry(count + Ballot), bit})
                     .getResult()};
    } else if (auto power = dyn_cast<math::Exp2Op>(op)) {
      Value x = power.getOperand();
      results = {math::ExpOp::create(
          b, arith::MulFOp::create(b, x, codegen::floatLike(b, x, std::numbers::ln2)))};
    } else {
      return;
    }
    op->replaceAllUsesWith(results);
    op->erase();
  });

  // The GPU rounds to bf16 in one instruction, which most CPUs lack.
  RewritePatternSet patterns(b.getContext());
  arith::populateExpandBFloat16Patterns(patterns);
  (void)applyPatternsGreedily(loops, std::move(patterns));
}

} // namespace acc::simulator
