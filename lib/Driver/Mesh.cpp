#include "Mesh.h"

#include "Options.h"

#include "acc/Support/Arithmetic.h"
#include "acc/Support/Error.h"
#include "acc/Support/Flags.h"
#include "acc/Support/Text.h"

#include "llvm/ADT/StringExtras.h"

namespace acc {

namespace {

Mesh meshOfStrategy(const std::string &strategy, int64_t devices, int64_t machines) {
  if (strategy == "tp")
    return {.tp = devices};
  if (strategy == "pp")
    return {.pp = devices};
  if (strategy == "fsdp")
    return {.fsdp = devices};
  if (strategy != "hsdp")
    return {.dp = devices};
  if (machines > 1)
    return {.dp = machines, .fsdp = devices / machines};
  if (devices % 2 != 0)
    throw InputError(text("--strategy hsdp makes two replicas, which ", devices,
                          " devices cannot hold; use an even count, or --mesh dp=N,fsdp=M"));
  return {.dp = 2, .fsdp = devices / 2};
}

void resize(Mesh &mesh, int64_t devices) {
  int64_t &axis = mesh.fsdp > 1 ? mesh.fsdp : mesh.dp;
  int64_t others = mesh.devices() / axis;
  if (devices % others != 0)
    throw InputError(text("the program has the mesh ", mesh.str(), ", so it runs on a multiple of ",
                          others, " devices, and not on ", devices));
  axis = devices / others;
}

} // namespace

Mesh Mesh::parse(const std::string &word) {
  Mesh mesh;
  std::map<std::string, int64_t *> unset{
      {"dp", &mesh.dp}, {"fsdp", &mesh.fsdp}, {"tp", &mesh.tp}, {"pp", &mesh.pp}};
  for (llvm::StringRef part : llvm::split(word, ',')) {
    auto [name, size] = part.split('=');
    auto axis = unset.extract(name.trim().str());
    if (!axis)
      throw InputError(text("expected axes such as dp=2,fsdp=2,tp=2, each at most once, not '",
                            part.str(), "'"));
    *axis.mapped() = parseInteger(size.trim().str(), 1, config::mostDevices);
  }
  // Four of the longest axes would overflow.
  if (mesh.dataRanks() > config::mostDevices || mesh.devices() > config::mostDevices)
    throw InputError(
        text("that is more than ", config::mostDevices, " devices, which are the most"));
  return mesh;
}

llvm::SmallVector<std::pair<const char *, int64_t>> Mesh::layout() const {
  llvm::SmallVector<std::pair<const char *, int64_t>> all{
      {"pp", pp}, {"dp", dp}, {"fsdp", fsdp}, {"tp", tp}};
  llvm::erase_if(all, [](const auto &axis) { return axis.second == 1; });
  return all;
}

llvm::SmallVector<std::string> Mesh::axes() const {
  return llvm::to_vector_of<std::string>(llvm::make_first_range(layout()));
}

std::string Mesh::str() const {
  return text("dp=", dp, ",fsdp=", fsdp, ",tp=", tp, pp > 1 ? text(",pp=", pp) : "");
}

std::string Mesh::brief() const {
  std::vector<std::string> parts;
  for (auto [name, size] : {std::pair("dp", dp), {"fsdp", fsdp}, {"tp", tp}, {"pp", pp}})
    if (size > 1)
      parts.push_back(text(name, '=', size));
  return parts.empty() ? "dp=1" : join(parts, ",");
}

std::string Mesh::strategy() const {
  if (fsdp > 1)
    return dp > 1 ? "hsdp" : "fsdp";
  return dp > 1 ? "ddp" : pp > 1 ? "pp" : tp > 1 ? "tp" : "ddp";
}

int64_t usualMicroBatches(const Mesh &mesh, int64_t rows) {
  // With four for each stage, the stages wait for a fifth of the step.
  int64_t local = ceilDiv(rows, mesh.dataRanks());
  int64_t most = mesh.pp > 1 ? std::min(4 * mesh.pp, local) : 1;
  for (int64_t count = most; 2 * count > most; --count)
    if (local % count == 0)
      return count;
  int64_t each = ceilDiv(local, most);
  return ceilDiv(local, each);
}

void chooseMesh(ProgramOptions &options, bool resizes) {
  int64_t devices = *options.devices;
  int64_t machines = options.machines.value_or(1);
  // The planner chooses one, or takes the one that is given.
  bool isAuto = options.strategy == "auto";
  if (isAuto && !options.mesh)
    return;
  if (!options.mesh) {
    options.mesh = meshOfStrategy(options.strategy, devices, machines);
    options.meshIsImplied = true;
  } else {
    Mesh &mesh = *options.mesh;
    if (resizes)
      resize(mesh, devices);
    if (mesh.devices() != devices)
      throw InputError(text("--mesh ", mesh.str(), " has ", mesh.devices(),
                            " devices, but --devices is ", devices));
    // The zero strategies say what else the axis dp splits.
    bool staysAsIs = isAuto || options.strategy.starts_with("zero");
    if (!resizes && !staysAsIs && options.strategy != "ddp" && options.strategy != mesh.strategy())
      throw InputError(text("--mesh ", mesh.str(), " is the strategy ", mesh.strategy(), ", not ",
                            options.strategy, "; leave out --strategy"));
    if (!staysAsIs)
      options.strategy = mesh.strategy();
  }
  if (options.sequenceParallel && options.mesh->tp == 1)
    throw InputError(
        "--sequence-parallel needs --strategy tp on several devices, or a --mesh with tp");
}

} // namespace acc
