// Runs the GPU's work on a thread of its own, in any order that the dependencies allow.
#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <vector>

namespace acc::emulator {

struct Task;
using Tasks = std::vector<std::shared_ptr<Task>>;

/// Of the tasks that are ready, the earliest by this goes first.
enum class Urgency : uint8_t { Early, Normal, Late };

std::shared_ptr<Task> schedule(std::function<void()> work, const Tasks &after, Urgency urgency);

/// Starts no task while it lives, so that all of a graph is there to choose from.
class Pause {
public:
  Pause();
  Pause(const Pause &) = delete;
  ~Pause();
};

void waitFor(const Tasks &tasks);
void waitForAll();
bool hasEnded(const Task &task);
std::chrono::steady_clock::time_point endOf(const Task &task);

} // namespace acc::emulator
