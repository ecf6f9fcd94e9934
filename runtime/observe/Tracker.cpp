#include "observe/Tracker.h"

#include "acc/Support/Text.h"

#include <iostream>

namespace acc::runtime {

template <typename Action>
void Trackers::attempt(Member &member, const Action &action) noexcept {
  try {
    action();
  } catch (const std::exception &error) {
    member.tracker.reset();
    std::cerr << text(name, ": warning: --report-to ", member.service,
                      " has stopped: ", error.what(), "; metrics.jsonl still gets every step\n");
  }
}

Trackers::Trackers(const std::vector<std::string> &services, const RunDescription &run)
    : name(run.name) {
  for (const std::string &service : services) {
    Member &member = members.emplace_back(service);
    attempt(member, [&] {
      member.tracker =
          service == "tensorboard" ? openTensorBoard(run.out / service) : startClient(service, run);
    });
  }
}

Trackers::~Trackers() {
  for (Member &member : members)
    if (member.tracker)
      attempt(member, [&] { member.tracker->finish(); });
}

void Trackers::add(std::string_view line) {
  for (Member &member : members)
    if (member.tracker)
      attempt(member, [&] { member.tracker->add(line); });
}

} // namespace acc::runtime
