// acc-simulate-gpu FILE: runs each fusion of a module as the GPU would, and as the CPU does, on the
// same random inputs, and compares them. It covers all that precedes LLVM's NVPTX back end.

#include "Simulator.h"

#include "acc/IR/Fusion.h"
#include "acc/IR/Module.h"

#include "mlir/Parser/Parser.h"
#include "llvm/Support/Memory.h"

#include <bit>
#include <random>

namespace acc::simulator {
namespace {

/// A tensor's memory, aligned as the arena is, and followed by bytes that must not change.
class Buffer {
public:
  explicit Buffer(Value tensor)
      : tensor(tensor), pieces(ceilDiv(bytesOf(tensor), sizeof(Piece)) + 1) {
    std::fill_n(data<uint8_t>(), pieces.size() * sizeof(Piece), guard);
  }

  template <typename Element = void>
  Element *data() {
    return reinterpret_cast<Element *>(pieces.data());
  }

  void randomize(std::mt19937 &random) {
    Type type = elementTypeOf(tensor);
    for (int64_t i = 0; i < countOf(tensor); ++i) {
      uint64_t bits = random() % (type.isInteger(1) ? 2 : 7);
      if (isFloat(tensor))
        bits = FloatAttr::get(type, static_cast<double>(random() % 900 + 100) / 1000)
                   .getValue()
                   .bitcastToAPInt()
                   .getZExtValue();
      std::memcpy(data<char>() + i * byteSize(type), &bits, byteSize(type));
    }
  }

  double at(int64_t i) {
    Type type = elementTypeOf(tensor);
    uint64_t bits = 0;
    std::memcpy(&bits, data<char>() + i * byteSize(type), byteSize(type));
    auto real = dyn_cast<FloatType>(type);
    return real ? APFloat(real.getFloatSemantics(), APInt(real.getWidth(), bits)).convertToDouble()
                : static_cast<double>(bits);
  }

  /// Sums are taken in another order, and so may round to the next narrow float.
  bool agreesWith(Buffer &expected) {
    double largest = 0;
    for (int64_t i = 0; i < countOf(tensor); ++i)
      largest = std::fmax(largest, std::isfinite(expected.at(i)) ? std::abs(expected.at(i)) : 0);
    double tolerance =
        !isFloat(tensor) ? 0 : largest * (elementTypeOf(tensor).isF32() ? 1e-4 : 0x1p-7);
    for (int64_t i = 0; i < countOf(tensor); ++i)
      if (std::isnan(at(i)) != std::isnan(expected.at(i)) ||
          std::abs(at(i) - expected.at(i)) > tolerance)
        return false;
    return std::all_of(data<uint8_t>() + bytesOf(tensor),
                       data<uint8_t>() + pieces.size() * sizeof(Piece),
                       [](uint8_t byte) { return byte == guard; });
  }

private:
  struct alignas(256) Piece {
    std::array<uint8_t, 256> bytes;
  };
  static constexpr uint8_t guard = 0xff;

  Value tensor;
  std::vector<Piece> pieces;
};

/// A kernel as code that this process can call.
struct Loaded {
  program::Kernel kernel{"kernel"};
  llvm::sys::OwningMemoryBlock memory;

  Loaded(FusionOp fusion, bool isCuda) {
    using llvm::sys::Memory;
    Target host{false, hostArch()};
    kernel.instances = isCuda && fusion.getBatched() ? 2 : 1;
    OwningOpRef<ModuleOp> loops =
        codegen::buildLoops(fusion, isCuda ? Target{true, "sm_90"} : host, kernel);
    if (isCuda)
      hostKernel(*loops);
    FailureOr<std::string> object = codegen::lower(*loops, host, /*isQuick=*/false);
    if (failed(object))
      llvm::report_fatal_error("a kernel could not be lowered");
    llvm::cantFail(codegen::link(*object, kernel));
    std::error_code error;
    memory = llvm::sys::OwningMemoryBlock(
        Memory::allocateMappedMemory(kernel.code.size(), nullptr, Memory::MF_RWE_MASK, error));
    llvm::copy(kernel.code, static_cast<uint8_t *>(memory.base()));
  }

  template <typename Function>
  Function entry() const {
    return reinterpret_cast<Function>(static_cast<char *>(memory.base()) + kernel.entry);
  }
};

LogicalResult compare(FusionOp fusion, std::mt19937 &random) {
  auto buffersFor = [](ValueRange tensors) {
    std::vector<Buffer> buffers;
    for (Value tensor : tensors)
      buffers.emplace_back(spacingOf(tensor) ? Value(AssembleOp::of(tensor)) : tensor);
    return buffers;
  };
  std::vector<Buffer> inputs = buffersFor(fusion.getInputs());
  for (Buffer &input : inputs)
    input.randomize(random);
  auto argumentsWith = [&](std::vector<Buffer> &results) {
    std::vector<void *> arguments;
    for (Buffer &buffer : llvm::concat<Buffer>(inputs, results))
      arguments.push_back(buffer.data());
    return arguments;
  };

  std::vector<Buffer> expected = buffersFor(fusion.getResults());
  Loaded(fusion, false).entry<program::CpuKernel>()(argumentsWith(expected).data(), 0, 1);
  std::vector<Buffer> found = buffersFor(fusion.getResults());
  Loaded gpu(fusion, true);
  std::vector<void *> arguments = argumentsWith(found);
  if (fusion.getBatched())
    arguments.insert(arguments.begin(), arguments.size(), nullptr);
  if (!launch(gpu.entry<HostedKernel>(), arguments, gpu.kernel.blocks, gpu.kernel.threads))
    return fusion.emitError() << "the GPU kernel's threads wait for each other for ever";
  for (auto [index, result] : llvm::enumerate(found))
    if (!result.agreesWith(expected[index]))
      return fusion.emitError() << "the GPU kernel's result " << index << " differs from the CPU's";
  return success();
}

} // namespace
} // namespace acc::simulator

int main(int argc, char **argv) {
  using namespace acc;
  DialectRegistry registry;
  registerDialects(registry);
  MLIRContext context(registry, MLIRContext::Threading::DISABLED);
  context.loadAllAvailableDialects();
  codegen::prepareContext(context);
  OwningOpRef<ModuleOp> module = argc == 2 ? parseSourceFile<ModuleOp>(argv[1], &context) : nullptr;
  if (!module)
    return 2;
  std::mt19937 random(1); // NOLINT(bugprone-random-generator-seed): a test must repeat.
  int agreed = 0;
  int differed = 0;
  module->walk([&](FusionOp fusion) {
    ++(succeeded(simulator::compare(fusion, random)) ? agreed : differed);
  });
  llvm::outs() << agreed << " kernels agree, " << differed << " differ\n";
  return agreed > 0 && differed == 0 ? 0 : 1;
}
