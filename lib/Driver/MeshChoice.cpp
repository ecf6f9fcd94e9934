#include "Defaults.h"

#include "acc/Support/Arithmetic.h"
#include "acc/Support/Error.h"
#include "acc/Support/Text.h"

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
