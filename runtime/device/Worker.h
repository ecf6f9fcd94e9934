// A background thread that does tasks in the order they come.
#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <future>
#include <mutex>
#include <thread>

namespace acc::runtime {

/// Its destructor waits for the task under way, and drops those not begun.
class Worker {
public:
  /// Once a task throws, the later ones fail in the same way without running.
  std::future<void> submit(std::function<void()> task);

private:
  void work(const std::stop_token &stop);

  std::mutex mutex;
  std::condition_variable_any arrived;
  std::deque<std::pair<std::function<void()>, std::promise<void>>> queue;
  std::jthread thread{[this](const std::stop_token &stop) { work(stop); }};
};

} // namespace acc::runtime
