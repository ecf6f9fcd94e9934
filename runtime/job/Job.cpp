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

Job::Job() {
  std::optional<std::string> token = environment(variable::token);
  if (!token)
    return;
  place.rank = place.localRank = readVariable(variable::rank, mostRanks - 1);
  place.ranks = place.localRanks = readVariable(variable::ranks, mostRanks);
  place.shareGpu = readVariable(variable::shareGpu, 1) != 0;
  place.timeout = std::chrono::seconds(readVariable(variable::timeout, INT32_MAX));
  launcher = std::make_unique<StoreClient>(readVariable(variable::port, UINT16_MAX), *token,
                                           place.rank, place.timeout);
}

void Job::settleRanks(int64_t compiled) {
  if (place.ranks == 0)
    place.ranks = place.localRanks = compiled;
}

void Job::assemble(const std::string &fingerprint) {
  const std::string key = "job/fingerprint";
  if (!launcher)
    return;
  if (leads()) {
    launcher->set(key, fingerprint);
    launcher->set(ranksKey, std::to_string(place.ranks));
  } else if (launcher->get(key) != fingerprint) {
    throw RunError(
        "its program or data is not that of rank 0; was a file replaced as the job began?");
  }
}

void Job::barrier() {
  if (place.ranks == 1)
    return;
  std::string name = text("barrier ", ++barriers);
  if (!leads()) {
    launcher->set(text(name, ", rank ", place.rank), "");
    launcher->get(name);
    return;
  }
  for (int64_t rank = 1; rank < place.ranks; ++rank)
    launcher->get(text(name, ", rank ", rank));
  launcher->set(name, "");
}

void Job::reportingFailure(const std::function<void()> &body) {
  if (!launcher) {
    body();
    return;
  }
  Message report;
  try {
    body();
    return;
  } catch (const InputError &error) {
    report = {MessageKind::BadInput, "", error.what()};
  } catch (const std::bad_alloc &) {
    report = {MessageKind::Failure, "", "out of memory"};
  } catch (const std::exception &error) {
    report = {MessageKind::Failure, "", error.what()};
  }
  report.value.resize(std::min(report.value.size(), longestMessage / 2));
  launcher->send(report);
  // Leaving now would break the peers' connections, and their errors would race with the cause.
  for (;;)
    ::pause();
}

} // namespace acc::runtime
