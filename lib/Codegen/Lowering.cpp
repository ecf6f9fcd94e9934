// From a kernel's loops, through LLVM, to machine code.

#include "Kernels.h"

#include "acc/Target/Gpus.h"

#include "mlir/Conversion/ArithToLLVM/ArithToLLVM.h"
#include "mlir/Conversion/ControlFlowToLLVM/ControlFlowToLLVM.h"
#include "mlir/Conversion/LLVMCommon/ConversionTarget.h"
#include "mlir/Conversion/LLVMCommon/TypeConverter.h"
#include "mlir/Conversion/MathToLLVM/MathToLLVM.h"
#include "mlir/Conversion/SCFToControlFlow/SCFToControlFlow.h"
#include "mlir/Conversion/VectorToLLVM/ConvertVectorToLLVM.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlow.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/Math/Transforms/Passes.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/Verifier.h"
#include "mlir/Target/LLVMIR/Dialect/Builtin/BuiltinToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/LLVMIR/LLVMToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/NVVM/NVVMToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Export.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"
#include "llvm/IR/IRBuilder.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/IR/LegacyPassManager.h"
#include "llvm/IR/Module.h"
#include "llvm/MC/MCSubtargetInfo.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Passes/PassBuilder.h"
#include "llvm/Support/TargetSelect.h"
#include "llvm/Target/TargetMachine.h"
#include "llvm/TargetParser/Host.h"

namespace acc {

namespace {

const llvm::Target &llvmTarget(const llvm::Triple &triple) {
  [[maybe_unused]] static const bool initialized = [] {
    LLVMInitializeX86TargetInfo();
    LLVMInitializeX86Target();
    LLVMInitializeX86TargetMC();
    LLVMInitializeX86AsmPrinter();
    LLVMInitializeNVPTXTargetInfo();
    LLVMInitializeNVPTXTarget();
    LLVMInitializeNVPTXTargetMC();
    LLVMInitializeNVPTXAsmPrinter();
    return true;
  }();
  std::string error;
  return *llvm::TargetRegistry::lookupTarget(triple, error);
}

llvm::Triple tripleOf(const Target &target) {
  return llvm::Triple(target.isCuda ? "nvptx64-nvidia-cuda" : "x86_64-unknown-linux-gnu");
}

/// PTX runs on later GPUs too, so one that is newer than LLVM gets that of the last that it knows.
std::string processorOf(const Target &target) {
  if (!target.isCuda)
    return target.arch;
  std::unique_ptr<llvm::MCSubtargetInfo> known(
      llvmTarget(tripleOf(target)).createMCSubtargetInfo(tripleOf(target), "", ""));
  int capability = capabilityOf(target.arch);
  while (!known->isCPUStringValid("sm_" + std::to_string(capability)))
    --capability;
  return "sm_" + std::to_string(capability);
}

/// Setting one up takes a tenth of a kernel's time, so each thread keeps its own.
llvm::TargetMachine &machineFor(const Target &target, bool isQuick) {
  thread_local std::map<std::pair<std::string, bool>, std::unique_ptr<llvm::TargetMachine>>
      machines;
  std::unique_ptr<llvm::TargetMachine> &machine = machines[{target.arch, isQuick}];
  if (!machine) {
    llvm::TargetOptions options;
    if (target.isCuda)
      options.AllowFPOpFusion = llvm::FPOpFusion::Fast;
    machine.reset(llvmTarget(tripleOf(target))
                      .createTargetMachine(tripleOf(target), processorOf(target), "", options,
                                           llvm::Reloc::PIC_, std::nullopt,
                                           isQuick ? llvm::CodeGenOptLevel::None
                                                   : llvm::CodeGenOptLevel::Default));
  }
  return *machine;
}

/// Math ops become polynomials, so kernels call no library.
LogicalResult convertToLLVMDialect(ModuleOp module) {
  MLIRContext *context = module.getContext();
  RewritePatternSet approximations(context);
  populateMathPolynomialApproximationPatterns(approximations,
                                              [](StringRef op) { return op != "math.rsqrt"; });
  if (failed(applyPatternsGreedily(module, std::move(approximations))))
    return failure();

  LLVMTypeConverter types(context);
  RewritePatternSet patterns(context);
  populateSCFToControlFlowConversionPatterns(patterns);
  cf::populateControlFlowToLLVMConversionPatterns(types, patterns);
  arith::populateArithToLLVMConversionPatterns(types, patterns);
  populateMathToLLVMConversionPatterns(types, patterns);
  populateVectorToLLVMConversionPatterns(types, patterns);
  LLVMConversionTarget legal(*context);
  legal.addLegalDialect<NVVM::NVVMDialect>();
  legal.addLegalOp<ModuleOp>();
  if (failed(applyFullConversion(module, legal, std::move(patterns))))
    return failure();
  // The polynomial of exp converts its operand. For a constant NaN, LLVM would make that poison,
  // and then drop all that follows from it.
  module.walk([](LLVM::FPToSIOp conversion) {
    OpBuilder b(conversion->getNextNode());
    auto frozen = LLVM::FreezeOp::create(b, conversion.getLoc(), conversion.getResult());
    conversion.getResult().replaceAllUsesExcept(frozen, frozen);
  });
  return success();
}

/// The code generator would do so only when it optimises, and its two levels would round apart.
void fuseMultiplyAdds(llvm::Function &function) {
  for (llvm::Instruction &sum : llvm::make_early_inc_range(llvm::instructions(function))) {
    bool subtracts = sum.getOpcode() == llvm::Instruction::FSub;
    if (!subtracts && sum.getOpcode() != llvm::Instruction::FAdd)
      continue;
    for (unsigned side : {0, 1}) {
      auto *product = llvm::dyn_cast<llvm::Instruction>(sum.getOperand(side));
      if (!product || product->getOpcode() != llvm::Instruction::FMul || !product->hasOneUse() ||
          product->getParent() != sum.getParent())
        continue;
      llvm::IRBuilder<> b(&sum);
      std::array terms{product->getOperand(0), product->getOperand(1), sum.getOperand(1 - side)};
      if (llvm::Value *&negated = terms[side == 0 ? 2 : 0]; subtracts)
        negated = b.CreateFNeg(negated);
      sum.replaceAllUsesWith(b.CreateFMA(terms[0], terms[1], terms[2]));
      sum.eraseFromParent();
      product->eraseFromParent();
      break;
    }
  }
}

void optimize(llvm::Module &module, llvm::TargetMachine &machine, const Target &target) {
  for (llvm::Function &function : module) {
    if (function.isDeclaration())
      continue;
    function.addFnAttr(llvm::Attribute::NoUnwind);
    // A loop must not become a call to memset.
    function.addFnAttr("no-builtins");
  }
  // The loops are vectorised already.
  llvm::PipelineTuningOptions tuning;
  tuning.LoopVectorization = tuning.SLPVectorization = tuning.LoopInterleaving = false;
  llvm::LoopAnalysisManager loops;
  llvm::FunctionAnalysisManager functions;
  llvm::CGSCCAnalysisManager components;
  llvm::ModuleAnalysisManager modules;
  llvm::PassBuilder builder(&machine, tuning);
  builder.registerModuleAnalyses(modules);
  builder.registerCGSCCAnalyses(components);
  builder.registerFunctionAnalyses(functions);
  builder.registerLoopAnalyses(loops);
  builder.crossRegisterProxies(loops, functions, components, modules);
  // A GPU gains from unrolling, which overlaps its loads. A CPU gains nothing from the rest of O2.
  constexpr StringLiteral forCpu =
      "function(sroa,early-cse,instcombine<no-verify-fixpoint>,simplifycfg,"
      "loop-mssa(loop-rotate,licm),instcombine<no-verify-fixpoint>,simplifycfg)";
  llvm::ModulePassManager passes;
  llvm::cantFail(builder.parsePassPipeline(passes, target.isCuda ? "default<O2>" : forCpu));
  passes.run(module, modules);
  if (!target.isCuda)
    llvm::for_each(module, fuseMultiplyAdds);
}

} // namespace

std::string hostArch() {
  llvm::StringMap<bool> features = llvm::sys::getHostCPUFeatures();
  bool hasAvx512 =
      llvm::all_of(std::array{"avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl"},
                   [&](const char *name) { return features.lookup(name); });
  return hasAvx512 ? "x86-64-v4" : "x86-64-v3";
}

bool isSupported(const Target &target) {
  if (!target.isCuda)
    return target.arch == "x86-64-v3" || target.arch == "x86-64-v4";
  constexpr int beyondAnyGpu = 300;
  return capabilityOf(target.arch) >= oldestCapability && capabilityOf(target.arch) < beyondAnyGpu;
}

void codegen::prepareContext(MLIRContext &context) {
  registerBuiltinDialectTranslation(context);
  registerLLVMDialectTranslation(context);
  registerNVVMDialectTranslation(context);
  context.loadDialect<cf::ControlFlowDialect, scf::SCFDialect, vector::VectorDialect,
                      LLVM::LLVMDialect, NVVM::NVVMDialect>();
}

FailureOr<std::string> codegen::lower(ModuleOp loops, const Target &target, bool isQuick) {
  if (failed(verify(loops)) || failed(convertToLLVMDialect(loops)))
    return failure();
  llvm::LLVMContext context;
  std::unique_ptr<llvm::Module> module = translateModuleToLLVMIR(loops, context);
  if (!module)
    return failure();
  llvm::TargetMachine &machine = machineFor(target, isQuick);
  module->setTargetTriple(machine.getTargetTriple());
  module->setDataLayout(machine.createDataLayout());
  optimize(*module, machine, target);

  SmallString<0> code;
  llvm::raw_svector_ostream stream(code);
  llvm::legacy::PassManager passes;
  if (machine.addPassesToEmitFile(passes, stream, nullptr,
                                  target.isCuda ? llvm::CodeGenFileType::AssemblyFile
                                                : llvm::CodeGenFileType::ObjectFile))
    return loops.emitError() << "LLVM cannot generate code for " << target.arch;
  passes.run(*module);
  return code.str().str();
}

} // namespace acc
