// TensorBoard's event files: TFRecords of its Event message.
#include "observe/Tracker.h"

#include "Event.pb.h"
#include "acc/Support/Descriptor.h"
#include "acc/Support/Error.h"
#include "acc/Support/Text.h"

#include <bit>
#include <chrono>
#include <fstream>
#include <nlohmann/json.hpp>
#include <nmmintrin.h>

namespace acc::runtime {
namespace {

using tensorboard::Event;

template <typename T>
std::string bytesOf(T value) {
  return {reinterpret_cast<const char *>(&value), sizeof value};
}

/// The bytes, and their CRC-32C as TFRecord masks it.
[[gnu::target("sse4.2")]] std::string checked(const std::string &bytes) {
  uint32_t crc = ~0U;
  for (unsigned char byte : bytes)
    crc = _mm_crc32_u8(crc, byte);
  return bytes + bytesOf<uint32_t>(std::rotr(~crc, 15) + 0xA282EAD8);
}

double now() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

class TensorBoard : public Tracker {
public:
  explicit TensorBoard(const std::filesystem::path &folder)
      : path(folder / text("events.out.tfevents.", static_cast<int64_t>(now()), '.', ::getpid())) {
    std::error_code reportedByWrite;
    std::filesystem::create_directories(folder, reportedByWrite);
    file.open(path, std::ios::binary);
    Event first;
    first.set_file_version("brain.Event:2");
    write(0, first);
  }

  void add(std::string_view line) override {
    nlohmann::json values = nlohmann::json::parse(line);
    int64_t step = values.at("step");
    // This hides what an earlier run, which we resume or replace, logged from here on.
    if (Event start; values.contains("loss") && !std::exchange(hasStarted, true)) {
      start.mutable_session_log()->set_status(Event::SessionLog::START);
      write(step, start);
    }
    Event event;
    for (const auto &[name, value] : values.items())
      if (name != "step" && value.is_number()) {
        Event::Summary::Value &entry = *event.mutable_summary()->add_value();
        entry.set_tag(name);
        entry.set_simple_value(value);
      }
    write(step, event);
  }

private:
  void write(int64_t step, Event &content) {
    content.set_wall_time(now());
    content.set_step(step);
    std::string event = content.SerializeAsString();
    if (!(file << checked(bytesOf<uint64_t>(event.size())) << checked(event) << std::flush))
      throw RunError(text("cannot write ", path.string(), ": ", systemError()));
  }

  std::filesystem::path path;
  std::ofstream file;
  bool hasStarted = false;
};

} // namespace

std::unique_ptr<Tracker> openTensorBoard(const std::filesystem::path &folder) {
  return std::make_unique<TensorBoard>(folder);
}

} // namespace acc::runtime
