#include "checkpoint/InputScan.h"

#include "acc/Support/Error.h"
#include "acc/Support/Hash.h"

#include <algorithm>
#include <nlohmann/json.hpp>

namespace acc::runtime {

using nlohmann::json;

/// Reading this much takes about a second.
constexpr size_t largestReadAtOnce = size_t{1} << 30;

static std::string hashInWords(const std::string &description) {
  return text(std::hex, hashBytes(description));
}

static std::string describeLayout(const Array &array) {
  return text(traits(array.element).name, formatShape(array.shape));
}

static size_t bytesOf(const std::vector<Array> &arrays) {
  size_t total = 0;
  for (const Array &array : arrays)
    total += array.bytes.view().size();
  return total;
}

InputScan::InputScan(Job &job, Inputs inputs) : job(job) {
  for (const auto &[flag, arrays] : inputs) {
    if (std::ranges::any_of(arrays,
                            [](const Array &array) { return array.statedChecksum.has_value(); }))
      toVerify.insert(flag);
    if (job.placement().localRank != 0)
      continue;
    std::string files;
    for (const Array &array : arrays)
      files += describeLayout(array) + array.bytes.signature();
    own[flag].files = bytesOf(arrays) > largestReadAtOnce ? hashInWords(files) : "";
  }
  hasRead = own.empty();
  if (!hasRead)
    reader = std::jthread([this, inputs = std::move(inputs)](const std::stop_token &stop) mutable {
      read(stop, std::move(inputs));
    });
  await([&] {
    return std::ranges::all_of(known, [](const auto &entry) {
      return !entry.second.checksum.empty() || !entry.second.files.empty();
    });
  });
}

void InputScan::read(const std::stop_token &stop, Inputs inputs) {
  constexpr size_t pieceBytes = 16 << 20;
  // One array may serve several inputs.
  std::map<std::string, uint32_t> checksums;
  while (!inputs.empty()) {
    auto input = inputs.extract(
        std::ranges::min_element(inputs, {}, [](auto &entry) { return bytesOf(entry.second); }));
    std::string contents;
    std::string fault;
    for (const Array &array : input.mapped()) {
      auto [checksum, isNew] = checksums.try_emplace(array.bytes.signature());
      std::string_view bytes = array.bytes.view();
      for (size_t done = 0; isNew && done < bytes.size(); done += pieceBytes) {
        if (stop.stop_requested())
          return;
        // To read past the end of a file that has shrunk would be fatal.
        if (array.bytes.hasChanged()) {
          fault = array.label + " was written to while the run was reading it";
          break;
        }
        checksum->second = array.bytes.checksumOf(bytes.substr(done, pieceBytes), checksum->second);
      }
      if (fault.empty() && array.statedChecksum.value_or(checksum->second) != checksum->second)
        fault = array.label + " is damaged: it does not match its CRC";
      contents += text(describeLayout(array), checksum->second, ' ');
    }
    std::scoped_lock lock(mutex);
    if (fault.empty())
      own[input.key()].checksum = hashInWords(contents);
    else
      damage = fault;
    hasRead = inputs.empty();
    progressed.notify_all();
  }
}

void InputScan::checkForDamage() {
  std::scoped_lock lock(mutex);
  if (!damage.empty())
    throw InputError(damage);
}

void InputScan::merge(const std::vector<std::string> &reports) {
  std::map<std::string, std::set<std::string>> checksums, files;
  for (const std::string &report : reports)
    for (const auto &[flag, words] :
         json::parse(report).get<std::map<std::string, std::string>>()) {
      checksums[flag].insert(Identity::parse(words).checksum);
      files[flag].insert(Identity::parse(words).files);
    }
  for (const auto &[flag, found] : checksums) {
    if (found.size() - found.count("") > 1)
      throw InputError(text(flag, " differs between the machines; run the same command, on the "
                                  "same files, on every machine"));
    if (!found.contains(""))
      known[flag].checksum = *found.begin();
    std::vector<std::string> copies(files[flag].begin(), files[flag].end());
    known[flag].files = copies.front().empty() ? "" : hashInWords(join(copies, " "));
  }
}

void InputScan::await(const std::function<bool()> &isEnough) {
  // In short turns, so that no rank takes the wait for a hang.
  for (std::chrono::milliseconds patience{}; !isComplete;
       patience = std::chrono::milliseconds(200)) {
    json report = json::object();
    {
      std::unique_lock lock(mutex);
      progressed.wait_for(lock, patience, [&] { return hasRead; });
      for (const auto &[flag, identity] : own)
        report[flag] = identity.str();
    }
    checkForDamage();
    merge(job.gather(report.dump()));
    bool suffices = job.leads() && isEnough();
    bool knowsAll = std::ranges::none_of(
        known, [](const auto &entry) { return entry.second.checksum.empty(); });
    std::string verdict = job.broadcast(knowsAll ? "complete" : suffices ? "enough" : "more");
    isComplete = verdict == "complete";
    if (verdict == "enough")
      return;
  }
  reader = {};
}

Identities InputScan::identify(std::span<const Identities> earlier) {
  await([&] {
    for (const Identities &record : earlier)
      for (auto &[flag, now] : known)
        if (auto old = record.find(flag); old != record.end() && now.checksum.empty() &&
                                          !now.files.empty() && old->second.files == now.files)
          now.checksum = old->second.checksum;
    return std::ranges::all_of(earlier,
                               [&](const Identities &record) { return canCompare(record, known); });
  });
  return known;
}

void InputScan::verify() {
  await([&] {
    return std::ranges::none_of(
        toVerify, [&](const std::string &flag) { return known[flag].checksum.empty(); });
  });
}

} // namespace acc::runtime
