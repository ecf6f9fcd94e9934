#include "acc/Config/Settings.h"

#include "acc/Support/Error.h"
#include "acc/Support/Text.h"

#include <algorithm>
#include <cstdlib>
#include <iomanip>
#include <iostream>

namespace acc::config {

BatchRule::Batch BatchRule::apply(int64_t dataRanks, int64_t usualRows) const {
  Batch batch{.steps = steps.value_or(1)};
  if (total && perDevice && !steps)
    batch.steps = std::max<int64_t>(*total / (*perDevice * dataRanks), 1);
  if (!perDevice) {
    batch.rows = total.value_or(usualRows * batch.steps);
    batch.sum = total ? text(*total, " (train_batch_size)")
                      : text(usualRows, "×", batch.steps, " = ", batch.rows,
                             " (rows on all devices × accumulation steps)");
    return batch;
  }
  batch.rows = *perDevice * batch.steps * dataRanks;
  batch.sum = text(*perDevice, "×", batch.steps, "×", dataRanks, " = ", batch.rows,
                   " (rows on a device × accumulation steps × data ranks)");
  if (total && *total != batch.rows)
    throw InputError(text(source, ": train_batch_size is ", *total, ", but ", batch.sum,
                          "; correct one, or write \"auto\""));
  return batch;
}

void Settings::apply(const FlagParser &parser) const {
  for (const Setting &setting : own)
    try {
      parser.parse(std::vector{setting.word()});
    } catch (const InputError &error) {
      throw InputError(text(setting.source, ": ", error.what()));
    }
  setVariables();
}

void Settings::setVariables() const {
  for (const Setting &variable : variables)
    ::setenv(variable.name.c_str(), variable.value.c_str(), /*replace=*/1);
}

std::vector<std::string> Settings::runFlags() const {
  std::vector<std::string> words(run.size());
  std::ranges::transform(run, words.begin(), &Setting::word);
  return words;
}

static std::string nameOfFile(const std::string &file) {
  return file.empty() ? "the command line" : file;
}

void Settings::report(std::string_view tool, bool explained) const {
  std::string lines;
  if (!quiet)
    for (const std::string &note : notes)
      lines += text(tool, ": note: ", note, '\n');
  for (const std::string &warning : warnings)
    lines += text(tool, ": warning: ", warning, '\n');
  if (!batchSum.empty() && !explained)
    lines += text(tool, ": note: the batch is ", batchSum, '\n');
  std::map<std::string, std::vector<std::string>> keysByFile;
  for (const Unneeded &item : unneeded)
    keysByFile[item.file].push_back(item.key);
  if (!explained && !quiet)
    for (const auto &[file, keys] : keysByFile)
      lines += text(tool, ": note: not needed from ", nameOfFile(file),
                    " (--explain says why): ", join(keys, ", "), '\n');
  std::cerr << lines;
}

static std::string table(std::string_view title, std::span<const Setting> settings) {
  std::string lines;
  for (const Setting &setting : settings)
    lines += text("  ", std::left, std::setw(32), text(setting.name, ' ', setting.value), "  ",
                  setting.source, '\n');
  return settings.empty() ? "" : text(title, '\n', lines, '\n');
}

std::string Settings::explain(std::span<const std::string> chosen) const {
  std::vector<Setting> asked = given;
  asked.insert(asked.end(), own.begin(), own.end());
  std::vector<Setting> all = asked;
  for (const std::string &word : chosen) {
    size_t equals = std::min(word.find('='), word.size());
    Setting setting{word.substr(0, equals), word.substr(std::min(equals + 1, word.size())),
                    "chosen by acc"};
    if (std::ranges::find(asked, setting.name, &Setting::name) == asked.end())
      all.push_back(setting);
  }
  all.insert(all.end(), variables.begin(), variables.end());
  std::string page = table("Settings", all);
  if (!batchSum.empty())
    page += text("The batch is ", batchSum, "\n\n");
  page += table("Defaults of the executable's flags", run);

  std::map<std::string, std::map<std::string, std::vector<std::string>>> keysByFileAndReason;
  for (const Unneeded &item : unneeded)
    keysByFileAndReason[item.file][item.reason].push_back(item.key);
  for (const auto &[file, keysByReason] : keysByFileAndReason) {
    page += text("Not needed from ", nameOfFile(file), '\n');
    for (const auto &[reason, keys] : keysByReason)
      page += text("  ", reason, ":\n    ", join(keys, "\n    "), '\n');
    page += '\n';
  }
  return page;
}

} // namespace acc::config
