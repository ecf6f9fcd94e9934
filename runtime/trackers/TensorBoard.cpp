// TensorBoard's event files: TFRecords of its Event message, of which we need a few fields.
#include "Tracker.h"

#include "acc/Support/Descriptor.h"
#include "acc/Support/Error.h"
#include "acc/Support/Text.h"
#include "data/Varint.h"

#include <bit>
#include <chrono>
#include <fstream>
#include <nlohmann/json.hpp>

namespace acc::runtime {
namespace {

// Each is a field's number and wire type, as protobuf writes them.
constexpr char eventWallTime = 1 << 3 | 1, eventStep = 2 << 3, eventFileVersion = 3 << 3 | 2,
               eventSummary = 5 << 3 | 2, eventSessionLog = 7 << 3 | 2;
constexpr char summaryValue = 1 << 3 | 2, valueTag = 1 << 3 | 2, valueNumber = 2 << 3 | 5;
constexpr char sessionStatus = 1 << 3, sessionStarts = 1;

template <typename T>
std::string bytesOf(T value) {
  return {reinterpret_cast<const char *>(&value), sizeof value};
}

std::string nested(char field, const std::string &content) {
  return field + varint(content.size()) + content;
}

/// The bytes, and their CRC-32C as TFRecord masks it.
std::string checked(const std::string &bytes) {
  uint32_t crc = ~0U;
  for (unsigned char byte : bytes) {
    crc ^= byte;
    for (int bit = 0; bit < 8; ++bit)
      crc = crc >> 1 ^ (crc & 1 ? 0x82F63B78 : 0);
  }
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
    write(0, nested(eventFileVersion, "brain.Event:2"));
  }

  void add(std::string_view line) override {
    nlohmann::json values = nlohmann::json::parse(line);
    uint64_t step = values.at("step");
    // This hides what an earlier run, which we resume or replace, logged from here on.
    if (values.contains("loss") && !std::exchange(hasStarted, true))
      write(step, nested(eventSessionLog, {sessionStatus, sessionStarts}));
    std::string summary;
    for (const auto &[name, value] : values.items())
      if (name != "step" && value.is_number())
        summary += nested(summaryValue,
                          nested(valueTag, name) + valueNumber + bytesOf(value.get<float>()));
    write(step, nested(eventSummary, summary));
  }

private:
  void write(uint64_t step, const std::string &content) {
    std::string event = eventWallTime + bytesOf(now()) + eventStep + varint(step) + content;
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
