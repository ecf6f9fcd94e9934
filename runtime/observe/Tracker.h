// Experiment trackers, which get the lines of metrics.jsonl as they are written.
#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

namespace acc::runtime {

/// What a tracker is told of the run.
struct RunDescription {
  /// The executable's.
  std::string name;
  std::filesystem::path out;
  /// The compiler's flags and then the run's, as words.
  std::vector<std::string> flags;
  /// Where acc-compile was, which leads to the Python that it is installed in.
  std::filesystem::path compiler;
};

class Tracker {
public:
  virtual ~Tracker() = default;
  /// Takes a line of JSON, with its newline. It must not wait. Throws if the tracker has failed.
  virtual void add(std::string_view line) = 0;
  /// Delivers what is left. Throws if it cannot.
  virtual void finish() {}
};

/// Writes event files into the folder.
std::unique_ptr<Tracker> openTensorBoard(const std::filesystem::path &folder);

/// Starts a Python process with the client of "wandb" or "comet".
std::unique_ptr<Tracker> startClient(const std::string &service, const RunDescription &run);

/// The trackers of a run. One that fails is dropped with a warning.
class Trackers {
public:
  Trackers(const std::vector<std::string> &services, const RunDescription &run);
  Trackers(const Trackers &) = delete;
  Trackers &operator=(const Trackers &) = delete;
  ~Trackers();

  void add(std::string_view line);

private:
  struct Member {
    std::string service;
    std::unique_ptr<Tracker> tracker;
  };

  template <typename Action>
  void attempt(Member &member, const Action &action) noexcept;

  std::string name;
  std::vector<Member> members;
};

} // namespace acc::runtime
