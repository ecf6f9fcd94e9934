#include "observe/Trace.h"

#include "acc/Support/Text.h"
#include "state/SharedFile.h"

#include <nlohmann/json.hpp>

namespace acc::runtime {
namespace {

using Json = nlohmann::ordered_json;

enum class Lane : uint8_t { Steps = 1, Compute, Communication, FromHost, ToHost };

/// One rank's events, each after a comma. Times count from the steady clock's zero, on which the
/// ranks of a machine agree.
class Events {
public:
  explicit Events(int64_t rank) : rank(rank) {
    label("process_name", Lane::Steps, text("rank ", rank));
    label("thread_name", Lane::Steps, "steps");
    label("thread_name", Lane::Compute, "compute");
    label("thread_name", Lane::Communication, "communication");
  }

  void add(const TimedCall &call, const std::string &name) {
    slice(name, "step", Lane::Steps, call, Json::object());
    for (const TimedInstruction &timed : call.instructions) {
      const program::Instruction &instruction = *timed.instruction;
      std::string work = describe(instruction, *call.function);
      bool waits = std::holds_alternative<program::Await>(instruction.action);
      slice(instruction.source.empty() ? work : text(waits ? "await " : "", instruction.source),
            kindOf(instruction), laneOf(instruction), timed,
            {{"work", work}, {"bytes", instruction.bytes}, {"flops", instruction.flops}});
    }
  }

  std::string take() { return std::move(lines); }

private:
  Lane laneOf(const program::Instruction &instruction) {
    const auto *copy = std::get_if<program::HostCopy>(&instruction.action);
    if (!copy)
      return std::holds_alternative<program::Collective>(instruction.action) ? Lane::Communication
                                                                             : Lane::Compute;
    Lane lane = copy->toHost ? Lane::ToHost : Lane::FromHost;
    if (!ends.contains(lane))
      label("thread_name", lane, copy->toHost ? "to the host" : "from the host");
    return lane;
  }

  void label(std::string_view what, Lane lane, const std::string &name) {
    append({{"name", what}, {"ph", "M"}, {"args", {{"name", name}}}}, lane);
  }

  /// Slices of a lane must not overlap, which the rounding in a device's clock could make them do.
  void slice(const std::string &name, std::string_view category, Lane lane, const auto &timed,
             Json arguments) {
    using Microseconds = std::chrono::duration<double, std::micro>;
    // An eighth of a microsecond is exact both in binary and in nanoseconds.
    auto round = [](Moment moment) {
      return std::floor(Microseconds(moment.time_since_epoch()).count() * 8) / 8;
    };
    double start = std::max(round(timed.start), ends[lane]);
    ends[lane] = std::max(round(timed.end), start);
    append({{"name", name},
            {"cat", category},
            {"ph", "X"},
            {"ts", start},
            {"dur", ends[lane] - start},
            {"args", std::move(arguments)}},
           lane);
  }

  /// Perfetto takes these for the system's numbers, where 0 is special and threads are unique.
  void append(Json event, Lane lane) {
    event["pid"] = 10 * (rank + 1);
    event["tid"] = 10 * (rank + 1) + static_cast<int>(lane);
    lines += ",\n" + event.dump(-1, ' ', false, Json::error_handler_t::replace);
  }

  int64_t rank;
  std::map<Lane, double> ends;
  std::string lines;
};

/// The bytes that the ranks before this one write.
int64_t bytesBefore(const Job &job, size_t own) {
  int64_t rank = job.placement().rank;
  int64_t before = rank == 0 ? 0 : std::stoll(job.store()->get(text("trace/", rank)));
  if (job.store())
    job.store()->set(text("trace/", rank + 1), text(before + own));
  return before;
}

} // namespace

std::string traceEvents(const Profile &profile, const FunctionNames &names, int64_t rank) {
  Events events(rank);
  std::map<const program::Function *, int64_t> calls;
  for (const TimedCall &call : profile.keptCalls())
    events.add(call, text(names.at(call.function), ' ', ++calls[call.function]));
  return events.take();
}

void writeTrace(const Profile &profile, const FunctionNames &names, Job &job,
                const std::filesystem::path &path) {
  const Placement &placement = job.placement();
  std::string part = traceEvents(profile, names, placement.rank);
  if (job.leads())
    part.replace(0, 1, R"({"displayTimeUnit": "ms", "traceEvents": [)");
  if (placement.rank == placement.ranks - 1)
    part += "\n]}\n";
  SharedFile file(job, path);
  file.write(bytesBefore(job, part.size()), part);
  file.commit();
}

} // namespace acc::runtime
