#include "job/ExternalLauncher.h"

#include "acc/Support/Environment.h"
#include "acc/Support/Error.h"
#include "acc/Support/Flags.h"
#include "acc/Support/Hash.h"
#include "acc/Support/Text.h"
#include "job/SharedFolder.h"
#include "job/Supervisor.h"

#include <array>
#include <climits>
#include <fstream>

namespace fs = std::filesystem;

namespace acc::runtime {
namespace {

struct Variables {
  const char *rank;
  const char *ranks;
  /// Also needed: the two above are left over in some environments.
  const char *witness;
  const char *localRanks;
  std::vector<const char *> identity;
};

/// The innermost first: torchrun and mpirun themselves often run under srun.
const std::array<Variables, 4> launchers{{
    {"RANK",
     "WORLD_SIZE",
     "MASTER_ADDR",
     "LOCAL_WORLD_SIZE",
     {"TORCHELASTIC_RUN_ID", "MASTER_PORT"}},
    {"OMPI_COMM_WORLD_RANK",
     "OMPI_COMM_WORLD_SIZE",
     "OMPI_COMM_WORLD_LOCAL_SIZE",
     "OMPI_COMM_WORLD_LOCAL_SIZE",
     {"PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid"}},
    {"PMI_RANK", "PMI_SIZE", "MPI_LOCALNRANKS", "MPI_LOCALNRANKS", {"SLURM_JOB_ID"}},
    {"SLURM_PROCID",
     "SLURM_STEP_NUM_TASKS",
     "SLURM_STEP_ID",
     "SLURM_STEP_TASKS_PER_NODE",
     {"SLURM_JOB_ID", "SLURM_STEP_ID", "SLURM_RESTART_COUNT"}},
}};

std::optional<int64_t> readNumber(const char *name, int64_t least, int64_t most) {
  std::optional<std::string> value = environment(name);
  try {
    return value ? std::optional(parseInteger(*value, least, most)) : std::nullopt;
  } catch (const InputError &error) {
    throw InputError(text(name, ": ", error.what()));
  }
}

std::string hostName() {
  std::array<char, HOST_NAME_MAX + 1> name{};
  ::gethostname(name.data(), HOST_NAME_MAX);
  return name.data();
}

void publish(const fs::path &path, const std::optional<Invitation> &invitation) {
  std::error_code ignored;
  if (!invitation) {
    fs::remove(path, ignored);
    return;
  }
  writePrivately(path, text(invitation->endpoint.host, ' ', invitation->endpoint.port, ' ',
                            invitation->token, '\n'));
}

Invitation lookUp(const fs::path &path) {
  Invitation invitation;
  if (!appears(path) || !(std::ifstream(path) >> invitation.endpoint.host >>
                          invitation.endpoint.port >> invitation.token))
    throw RunError(text("it has left no word in ", path.parent_path().string(),
                        ", which must be on a file system that all machines share"));
  return invitation;
}

} // namespace

std::string describeSite() {
  std::string site = text(hostName(), std::ifstream("/proc/sys/kernel/random/boot_id").rdbuf());
  std::error_code unseen;
  for (const char *space : {"/proc/self/ns/net", "/proc/self/ns/pid"})
    site += fs::read_symlink(space, unseen).string();
  return text(std::hex, hashBytes(site));
}

std::optional<ExternalLauncher> ExternalLauncher::find() {
  auto found = std::ranges::find_if(launchers, [](const Variables &variables) {
    return environment(variables.rank) && environment(variables.ranks) &&
           environment(variables.witness);
  });
  if (found == launchers.end())
    return std::nullopt;
  ExternalLauncher launcher;
  launcher.ranks = *readNumber(found->ranks, 1, mostRanks);
  launcher.rank = *readNumber(found->rank, 0, launcher.ranks - 1);
  launcher.isOneMachine = environment(found->localRanks) == text(launcher.ranks);
  std::string local = environment(found->localRanks).value_or("1");
  launcher.isOneOnEachMachine = local == "1" || (local.starts_with("1(") && local.ends_with(')'));
  launcher.hasLastingParent = found != launchers.begin() || environment("TORCHELASTIC_RUN_ID");
  for (const char *name : found->identity)
    launcher.identity += environment(name).value_or("") + ' ';
  return launcher;
}

int ExternalLauncher::run(std::vector<std::string> command, const std::string &fingerprint,
                          const fs::path &folder) const {
  JobRequest request{.command = std::move(command),
                     .ranks = ranks,
                     .shareGpu = readNumber(variable::shareGpu, 0, 1) == 1,
                     .out = folder};
  if (std::optional<int64_t> seconds = readNumber(variable::timeout, 1, longestTimeout))
    request.timeout = std::chrono::seconds(*seconds);
  Rendezvous rendezvous = place(request, fingerprint, folder);
  rendezvous.tool = fs::path(request.command[0]).filename();
  Signals signals;
  endWithLauncher(signals);
  return supervise(request, rendezvous, signals);
}

void ExternalLauncher::endWithLauncher(Signals &signals) const {
  if (hasLastingParent)
    signals.followParent();
}

Rendezvous ExternalLauncher::place(JobRequest &request, const std::string &fingerprint,
                                   const fs::path &folder) const {
  request.machines = ranks;
  request.machine = rank;
  // torchrun's own store holds MASTER_PORT.
  std::optional<std::string> host = environment("MASTER_ADDR");
  request.mainHost = isOneMachine ? loopback : host.value_or(hostName());
  request.mainPort = readNumber("ACC_MAIN_PROCESS_PORT", 1, UINT16_MAX);
  if (!request.mainPort && environment("TORCHELASTIC_USE_AGENT_STORE") != "True" && host)
    request.mainPort = readNumber("MASTER_PORT", 1, UINT16_MAX);
  if (request.mainPort && !host && !isOneMachine)
    throw InputError("ACC_MAIN_PROCESS_PORT needs MASTER_ADDR, the address of rank 0");

  Rendezvous rendezvous =
      rendezvousFor(request, text(fingerprint, ' ', std::hex, hashBytes(identity)));
  rendezvous.site = describeSite();
  if (!request.mainPort) {
    fs::path word = folder / text(".acc-job-", std::hex, hashBytes(identity));
    rendezvous.invitation.token = newToken();
    rendezvous.publish = [word](const std::optional<Invitation> &current) {
      publish(word, current);
    };
    rendezvous.lookUp = [word] { return lookUp(word); };
    // A launcher starts its processes together, so only a slow file system is left to wait for.
    rendezvous.patience = std::min(request.timeout, std::chrono::seconds(120));
  } else if (auto key = environment("OMPI_MCA_orte_precondition_transports");
             key && !rendezvous.secretFiles.empty()) {
    // Open MPI draws it for each job.
    rendezvous.invitation.token = *key;
    rendezvous.secretFiles.clear();
  }
  return rendezvous;
}

} // namespace acc::runtime
