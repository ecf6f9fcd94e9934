#include "Mesh.h"

#include "Options.h"

#include "acc/Support/Error.h"
#include "acc/Support/Flags.h"
#include "acc/Support/Text.h"

#include "llvm/ADT/StringExtras.h"

namespace acc {

namespace {

constexpr int64_t longestAxis = 1 << 16;

Mesh meshOfStrategy(const std::string &strategy, int64_t devices) {
  if (strategy == "tp")
    return {.tp = devices};
  if (strategy == "fsdp")
    return {.fsdp = devices};
  if (strategy != "hsdp")
    return {.dp = devices};
  if (devices % 2 != 0)
    throw InputError(text("--strategy hsdp makes two replicas, which ", devices,
                          " devices cannot hold; use an even count, or --mesh dp=N,fsdp=M"));
  return {.dp = 2, .fsdp = devices / 2};
}

std::string strategyOf(const Mesh &mesh) {
  if (mesh.fsdp > 1)
    return mesh.dp > 1 ? "hsdp" : "fsdp";
  return mesh.tp > 1 && mesh.dp == 1 ? "tp" : "ddp";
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
  int64_t stages = 1;
  std::map<std::string, int64_t *> unset{
      {"dp", &mesh.dp}, {"fsdp", &mesh.fsdp}, {"tp", &mesh.tp}, {"pp", &stages}};
  for (llvm::StringRef part : llvm::split(word, ',')) {
    auto [name, size] = part.split('=');
    auto axis = unset.extract(name.trim().str());
    if (!axis)
      throw InputError(text("expected axes such as dp=2,fsdp=2,tp=2, each at most once, not '",
                            part.str(), "'"));
    *axis.mapped() = parseInteger(size.trim().str(), 1, longestAxis);
  }
  if (stages > 1)
    throw InputError("acc has no pipeline parallelism (pp); divide the model with fsdp and tp");
  if (mesh.devices() > longestAxis)
    throw InputError(
        text("that is ", mesh.devices(), " devices, and ", longestAxis, " are the most"));
  return mesh;
}

llvm::SmallVector<std::string> Mesh::axes() const {
  llvm::SmallVector<std::string> names;
  for (auto [name, size] : {std::pair("dp", dp), {"fsdp", fsdp}, {"tp", tp}})
    if (size > 1)
      names.emplace_back(name);
  return names;
}

std::string Mesh::str() const { return text("dp=", dp, ",fsdp=", fsdp, ",tp=", tp); }

void chooseMesh(ProgramOptions &options, bool resizes) {
  int64_t devices = *options.devices;
  if (!options.mesh) {
    options.mesh = meshOfStrategy(options.strategy, devices);
  } else {
    Mesh &mesh = *options.mesh;
    if (resizes)
      resize(mesh, devices);
    if (mesh.devices() != devices)
      throw InputError(text("--mesh ", mesh.str(), " has ", mesh.devices(),
                            " devices, but --devices is ", devices));
    // The zero strategies say what else the axis dp splits.
    bool isZero = options.strategy.starts_with("zero");
    if (!resizes && !isZero && options.strategy != "ddp" && options.strategy != strategyOf(mesh))
      throw InputError(text("--mesh ", mesh.str(), " is the strategy ", strategyOf(mesh), ", not ",
                            options.strategy, "; leave out --strategy"));
    if (!isZero)
      options.strategy = strategyOf(mesh);
  }
  if (options.sequenceParallel && options.mesh->tp == 1)
    throw InputError(
        "--sequence-parallel needs --strategy tp on several devices, or a --mesh with tp");
}

} // namespace acc
