// Carries out a script's requests, which acc/Program/Requests.h describes.
#pragma once

#include "device/Calls.h"
#include "observe/Metrics.h"
#include "serve/Tensors.h"

#include <deque>
#include <list>
#include <set>

namespace acc::runtime {

class Controller {
public:
  Controller(std::vector<RemoteRank> given, const std::vector<program::MeshAxis> &mesh,
             bool profiles);

  /// Throws Disconnected if a rank is lost.
  [[noreturn]] void serve(const Connection &script);

private:
  struct Binding {
    int64_t number = 0;
    /// Of each state, stage after stage.
    std::vector<program::Address> addresses;
  };
  struct Loaded {
    program::Program program;
    /// The arena and the host memory that each stage works in.
    std::vector<std::pair<int64_t, int64_t>> work;
    /// The slots from which it makes copies that last from call to call.
    std::set<int64_t> copiedSlots;
    /// The latest first.
    std::list<Binding> bindings;
  };
  struct RunningCall {
    std::shared_ptr<const Loaded> loaded;
    int64_t binding = 0;
    request::Attachments inputs;
    Scalars scalars;
    std::optional<std::string> early, fetched;
  };

  void beforeRequest(const Json &body);
  request::Reply load(request::Handle function, const std::string &bytes);
  void unload(request::Handle function);
  void keepRoomForWork();
  request::Reply write(const request::Write &request, const request::Attachments &elements);

  request::Reply call(const request::Call &request, request::Attachments inputs);
  /// The handle of each state, once each lies as the function wants.
  std::vector<request::Handle> placeState(const Loaded &loaded, std::vector<request::Handle> given);
  int64_t bind(request::Handle function, std::span<const request::Handle> state);
  void start(const RunningCall &call, Command::Kind kind) const;
  void awaitEarly(RunningCall &call) const;
  void await(RunningCall &call) const;
  void awaitAll();
  request::Reply peekOldest();
  request::Reply finishOldest();
  request::Reply observe(bool starts);

  void log(const request::Log &request);
  void tellAll(const Command &command, std::string_view payload = "") const;

  std::vector<RemoteRank> ranks;
  std::vector<program::MeshAxis> mesh;
  /// The profile refers to every function that has run, so none is unloaded.
  bool profiles;
  Tensors tensors;
  std::map<request::Handle, std::shared_ptr<Loaded>> functions;
  int64_t bindingsMade = 0;
  /// The function of the last call, and the tensors of which its copies are still good.
  std::vector<request::Handle> prepared;
  std::deque<RunningCall> running;
  std::optional<MetricsLog> metrics;
  std::string metricsFolder;
};

} // namespace acc::runtime
