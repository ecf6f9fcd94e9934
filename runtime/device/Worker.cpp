#include "device/Worker.h"

namespace acc::runtime {

std::future<void> Worker::submit(std::function<void()> task) {
  std::promise<void> promise;
  std::future<void> done = promise.get_future();
  {
    std::scoped_lock lock(mutex);
    queue.emplace_back(std::move(task), std::move(promise));
  }
  arrived.notify_one();
  return done;
}

void Worker::work(const std::stop_token &stop) {
  std::exception_ptr failure;
  std::unique_lock lock(mutex);
  while (arrived.wait(lock, stop, [&] { return !queue.empty(); }) && !stop.stop_requested()) {
    auto [task, promise] = std::move(queue.front());
    queue.pop_front();
    lock.unlock();
    try {
      if (failure)
        std::rethrow_exception(failure);
      task();
      promise.set_value();
    } catch (...) {
      failure = std::current_exception();
      promise.set_exception(failure);
    }
    lock.lock();
  }
}

} // namespace acc::runtime
