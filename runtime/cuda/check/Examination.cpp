#include "check/Examination.h"

#include "Machine.h"
#include "Versions.h"
#include "acc/Program/CallKinds.h"
#include "acc/Program/Isolation.h"
#include "acc/Support/Environment.h"
#include "acc/Support/Hash.h"
#include "acc/Support/Text.h"
#include "acc/Support/Version.h"
#include "check/Comparisons.h"

#include <iostream>
#include <utility>

namespace acc::runtime::cuda {
namespace {

using program::Instruction;
using program::Shape;

// These name all that a call's result depends on, besides its kind.

std::string sizesOf(const program::Matmul &op) {
  auto layoutOf = [](const program::Matrices &of) {
    return text(of.transposed ? " by columns " : " by rows ", of.leading);
  };
  return text(formatShape(Shape{op.batch, op.m, op.n, op.k}), layoutOf(op.lhs), layoutOf(op.rhs),
              op.fp8 ? text(" with ", program::name(op.fp8->rhsType)) : "",
              op.addend == op.result ? " in place" : "");
}

std::string sizesOf(const program::GroupedMatmul &op) {
  return text(formatShape(Shape{op.groups, op.rows, op.n, op.k}),
              op.transposed ? " by columns" : "", " to ", program::name(op.resultType));
}

std::string sizesOf(const program::Convolution &op) {
  return text(program::name(op.operandType), ' ', formatShape(op.inputShape), " with ",
              formatShape(op.filterShape), " strides ", formatShape(op.strides), " dilations ",
              formatShape(op.dilations), " padding ", formatShape(op.padding),
              op.channelsLast ? " channels last" : "");
}

std::string sizesOf(const program::Attention &op) {
  return text(op.gradient ? "backward " : "forward ", program::name(op.type), ' ',
              formatShape(Shape{op.batch, op.heads, op.keyHeads, op.queries, op.keys}), " strides ",
              formatShape(op.q.strides), formatShape(op.k.strides), formatShape(op.v.strides),
              op.bias ? formatShape(op.bias->strides) : "",
              op.dropout > 0 ? text(" rate ", op.dropout) : "");
}

/// Of a library call.
template <typename Result>
Result visitCall(const Instruction &call, const auto &visit) {
  if (const auto *matmul = std::get_if<program::Matmul>(&call.action))
    return visit(*matmul);
  if (const auto *grouped = std::get_if<program::GroupedMatmul>(&call.action))
    return visit(*grouped);
  if (const auto *convolution = std::get_if<program::Convolution>(&call.action))
    return visit(*convolution);
  return visit(std::get<program::Attention>(call.action));
}

std::string describe(const Instruction &call) {
  return text(kindOf(call), ' ',
              visitCall<std::string>(call, [](const auto &op) { return sizesOf(op); }));
}

std::string libraryOf(const Instruction &call) {
  return std::holds_alternative<program::Matmul>(call.action) ? "cuBLASLt " + cublasVersion()
                                                              : "cuDNN " + cudnnVersion();
}

} // namespace

Examination::Examination(Libraries &libraries, std::byte *arena, cudaStream_t stream, bool speaks)
    : libraries(libraries), arena(arena), stream(stream), speaks(speaks),
      machine(text(describeGpu(), ", ", describeVersions())),
      verdicts(text(machine, ", acc ", version())) {
  std::optional<std::string> chosen = environment("ACC_GPU_CHECK");
  if (chosen && chosen != "off" && chosen != "all")
    throw InputError(text("ACC_GPU_CHECK is '", *chosen, "'; it takes all or off"));
  if (chosen)
    scope = chosen == "off" ? Scope::Off : Scope::All;
}

std::vector<Refusal> Examination::run(const Functions &functions,
                                      std::span<const program::KernelSample> samples) {
  checkKernels(functions, samples);
  if (scope == Scope::All)
    checkUsualCalls();
  std::vector<Refusal> refusals;
  std::set<std::string> seen;
  for (const program::Function *function : functions)
    program::forEachInstruction(function->instructions, [&](const Instruction &call) {
      if (!program::callsLibrary(call) || !seen.insert(describe(call)).second ||
          std::ranges::count(refusals, kindOf(call), &Refusal::kind) > 0)
        return;
      if (std::optional<Refusal> refusal = checkCall(call, arena))
        refusals.push_back(std::move(*refusal));
    });
  if (scope == Scope::All && speaks)
    std::cerr << summarize();
  return refusals;
}

std::string Examination::summarize() const {
  auto failures = std::ranges::count_if(
      askedAnew, [&](const std::string &question) { return verdicts.find(question)->has_value(); });
  return text("Of ", askedAnew.size(), " checks, ", failures, " failed",
              failures > 0 ? "; runs here decompose those kinds of call" : "", ".\n");
}

void Examination::checkKernels(const Functions &functions,
                               std::span<const program::KernelSample> samples) {
  // For each kind of kernel, the first op that runs in one.
  std::map<std::string, std::string> users;
  for (const program::Function *function : functions)
    program::forEachInstruction(function->instructions, [&](const Instruction &instruction) {
      if (const auto *launch = std::get_if<program::Launch>(&instruction.action))
        if (std::string &user = users[kindOf(function->kernels[launch->kernel])]; user.empty())
          user = instruction.source;
    });
  for (const program::KernelSample &sample : samples) {
    std::string kind = kindOf(sample.onGpu);
    if (scope != Scope::All && !users.contains(kind))
      continue;
    std::string code(sample.onGpu.code.begin(), sample.onGpu.code.end());
    if (Finding finding =
            ask(text("kernel ", sample.onGpu.name, ' ', std::hex, hashBytes(code)), [&] {
              Bench bench(libraries, stream);
              return compare(sample, bench, stream);
            }))
      throw RunError(text("this GPU gets a '", kind, "' kernel wrong: ", *finding, ". ",
                          users[kind].empty() ? "" : users[kind] + " runs in such a kernel. ",
                          "It is ", machine, "; acc-config test checks it again"));
  }
}

void Examination::checkUsualCalls() {
  int gpu = 0;
  check(cudaGetDevice(&gpu), "asking about the GPU");
  cudaDeviceProp properties = propertiesOf(gpu);
  for (Instruction call : usualCalls(properties.major * 10 + properties.minor)) {
    DeviceMemory room = allocateOnDevice(program::isolate(call, {}), "checking the GPU");
    if (std::optional<Refusal> refusal = checkCall(call, room.get()); refusal && speaks)
      std::cerr << text(refusal->isFault ? "warning: " : "note: ", refusal->notice(), '\n');
  }
}

std::optional<Refusal> Examination::checkCall(const Instruction &call, std::byte *room) {
  std::string subject = describe(call);
  try {
    // That a library declines is not kept: it may only lack a file today.
    if (std::string question = "plan of " + subject;
        scope == Scope::All || !verdicts.find(question)) {
      libraries.plan(call);
      verdicts.record(question, std::nullopt);
    }
  } catch (const Declined &error) {
    return Refusal{kindOf(call), error.what()};
  }
  Finding finding = compareSmallVersions(call);
  const auto *attention = std::get_if<program::Attention>(&call.action);
  if (!finding && attention && attention->dropout > 0 && !attention->gradient)
    finding =
        ask("dropout of " + subject, [&] { return measureDropout(call, libraries, room, stream); });
  if (!finding)
    return std::nullopt;
  return Refusal{kindOf(call),
                 text(libraryOf(call), " fails its check on this GPU (", *finding, ')'),
                 /*isFault=*/true};
}

Finding Examination::compareSmallVersions(const Instruction &call) {
  return visitCall<Finding>(call, [&](const auto &op) -> Finding {
    for (const auto &small : smallVersionsOf(op))
      if (Finding finding = ask(describe({small}), [&]() -> Finding {
            Bench bench(libraries, stream);
            try {
              return compare(small, bench);
            } catch (const Declined &) {
              return std::nullopt; // It then has no such kernel to be wrong.
            } catch (const LibraryFailure &error) {
              return error.what();
            }
          }))
        return finding;
    return std::nullopt;
  });
}

Finding Examination::ask(const std::string &question, const std::function<Finding()> &attempt) {
  const Finding *known = verdicts.find(question);
  if (known && (scope != Scope::All || askedAnew.contains(question)))
    return *known;
  if (scope == Scope::Off)
    return std::nullopt;
  // A decomposition is examined on a new device.
  if (static bool hasSpoken = false; speaks && !std::exchange(hasSpoken, true))
    std::cerr << text("Checking ", machine, '\n');
  Finding finding;
  try {
    finding = attempt();
  } catch (const RunError &error) {
    throw RunError(text("the check of ", question, " could not run: ", error.what()));
  }
  verdicts.record(question, finding);
  if (scope == Scope::All && askedAnew.insert(question).second && speaks)
    std::cerr << text(finding ? "  FAILED  " : "  passed  ", question, '\n');
  return finding;
}

void Examination::checkCollectives(Collectives &collectives, int64_t rank) {
  using enum program::CollectiveKind;
  for (int64_t axis = 0; axis < std::ssize(collectives.mesh()); ++axis)
    for (auto [kind, name] : {std::pair(AllReduce, "all_reduce"),
                              {AllGather, "all_gather"},
                              {ReduceScatter, "reduce_scatter"},
                              {AllToAll, "all_to_all"}}) {
      if (collectives.mesh()[axis].size == 1)
        continue;
      Bench bench(libraries, stream);
      if (Finding finding = compare(kind, axis, rank, collectives, bench))
        throw RunError(collectives.failure().value_or(
            text("NCCL gets ", name, " along ", collectives.mesh()[axis].name, " wrong: ", *finding,
                 ". This rank has ", machine)));
    }
}

} // namespace acc::runtime::cuda
