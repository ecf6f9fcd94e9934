#include "job/Job.h"

#include "acc/Support/Environment.h"
#include "acc/Support/Error.h"
#include "acc/Support/Flags.h"
#include "acc/Support/Text.h"

namespace acc::runtime {

static int64_t readVariable(const char *name, int64_t most) {
  try {
    return parseInteger(environment(name).value_or(""), 0, most);
  } catch (const InputError &error) {
    throw InputError(text(name, ", which acc-launch sets: ", error.what()));
  }
}

static void placeOnMachine(Placement &place, const std::string &machines) {
  std::istringstream list(machines);
  for (std::string machine; std::getline(list, machine, ',');)
    place.machineOf.push_back(parseInteger(machine, 0, mostRanks - 1));
  if (std::ssize(place.machineOf) != place.ranks || place.rank >= place.ranks)
    throw InputError(text(variable::machineOf, ", which acc-launch sets, does not fit the ranks"));
  int64_t own = place.machineOf[place.rank];
  place.localRank = std::count(place.machineOf.begin(), place.machineOf.begin() + place.rank, own);
  place.localRanks = std::ranges::count(place.machineOf, own);
}

bool isLaunched() { return environment(variable::port).has_value(); }

Job::Job() {
  if (!isLaunched())
    return;
  place.rank = place.localRank = readVariable(variable::rank, mostRanks - 1);
  place.ranks = place.localRanks = readVariable(variable::ranks, mostRanks);
  if (std::optional<std::string> machines = environment(variable::machineOf))
    placeOnMachine(place, *machines);
  place.shareGpu = readVariable(variable::shareGpu, 1) != 0;
  place.isLaunchedExternally = environment(variable::externalLauncher) == "1";
  place.timeout = std::chrono::seconds(readVariable(variable::timeout, INT32_MAX));
  address = {environment(variable::host).value_or(loopback),
             static_cast<uint16_t>(readVariable(variable::port, UINT16_MAX))};
  token = environment(variable::token).value_or("");
  launcher = connect();
  place.address = launcher->ownAddress();
}

std::unique_ptr<StoreClient> Job::connect() const {
  if (address.port == 0)
    return nullptr;
  return std::make_unique<StoreClient>(address.port, token, place.rank, place.timeout,
                                       address.host);
}

void Job::settleRanks(int64_t compiled) {
  if (place.ranks == 0)
    place.ranks = place.localRanks = compiled;
}

void Job::assemble(const std::string &fingerprint) {
  const std::string key = "job/fingerprint";
  if (!launcher)
    return;
  if (leads())
    launcher->set(key, fingerprint);
  else if (launcher->get(key) != fingerprint)
    throw InputError(text("its program, weights, data or flags are not those of rank 0; ",
                          place.machineOf.empty()
                              ? "was a file replaced as the job began?"
                              : "run the same command, on the same files, on every machine"));
  if (place.localRank == 0)
    launcher->set(readyKey(place.rank), "");
  if (leads())
    launcher->set(ranksKey, std::to_string(place.ranks));
}

void Job::barrier() {
  gather("");
  broadcast("");
}

std::vector<std::string> Job::gather(const std::string &value) {
  std::string name = text("barrier ", ++exchanges, ", rank ");
  if (!leads()) {
    launcher->set(text(name, place.rank), value);
    return {};
  }
  std::vector<std::string> values{value};
  for (int64_t rank = 1; rank < place.ranks; ++rank)
    values.push_back(launcher->take(text(name, rank)));
  return values;
}

std::string Job::broadcast(const std::string &value) {
  std::string name = text("barrier ", ++exchanges);
  if (!leads())
    return launcher->get(name);
  if (place.ranks > 1)
    launcher->set(name, value);
  return value;
}

void Job::reportingFailure(const std::function<void()> &body) {
  if (!launcher) {
    body();
    return;
  }
  try {
    body();
  } catch (const std::exception &error) {
    launcher->abandon(error);
    throw;
  }
}

} // namespace acc::runtime
