#include "checkpoint/CheckpointFolder.h"

#include "acc/Support/Error.h"
#include "acc/Support/Text.h"
#include "checkpoint/Disk.h"

#include <charconv>
#include <ranges>
#include <vector>

namespace fs = std::filesystem;

namespace acc::runtime {

constexpr std::string_view stepPrefix = "step-";
constexpr std::string_view draftPrefix = ".partial-";
constexpr std::string_view supersededPrefix = "superseded-step-";

static std::vector<fs::path> entriesOf(const fs::path &folder) {
  std::error_code error;
  fs::directory_iterator entries(folder, error);
  // To take an unreadable folder for an empty one would start the run again.
  if (error && error != std::errc::no_such_file_or_directory)
    throw InputError(text("cannot read ", folder.string(), ": ", error.message()));
  return {begin(entries), end(entries)};
}

static void renameFolder(const fs::path &from, const fs::path &to) {
  if (::rename(from.c_str(), to.c_str()) != 0)
    throw RunError(text("cannot rename ", from.string(), " to ", to.string(), ": ", systemError()));
}

std::map<int64_t, fs::path, std::greater<>> CheckpointFolder::list() const {
  std::map<int64_t, fs::path, std::greater<>> found;
  for (const fs::path &path : entriesOf(folder)) {
    std::string name = path.filename();
    int64_t step = 0;
    if (name.starts_with(stepPrefix))
      std::from_chars(name.data() + stepPrefix.size(), name.data() + name.size(), step);
    if (path == placeOf(step))
      found[step] = path;
  }
  return found;
}

fs::path CheckpointFolder::placeOf(int64_t step) const { return folder / text(stepPrefix, step); }

fs::path CheckpointFolder::draftOf(int64_t step, const std::string &token) const {
  return folder / text(draftPrefix, step, '-', token);
}

void CheckpointFolder::publish(const fs::path &draft, int64_t step,
                               std::optional<int64_t> keep) const {
  syncToDisk(draft);
  renameFolder(draft, placeOf(step));
  syncToDisk(folder);
  syncToDisk(folder / "..");
  auto all = list();
  for (int64_t old : std::views::keys(all) | std::views::drop(keep.value_or(INT64_MAX)))
    remove(old);
}

void CheckpointFolder::setAside(int64_t step) const {
  renameFolder(placeOf(step), numberedName(folder / text("damaged-", stepPrefix, step)));
}

void CheckpointFolder::remove(int64_t step) const {
  fs::path doomed = numberedName(draftOf(step, "old"));
  renameFolder(placeOf(step), doomed);
  std::error_code leftForTheNextStart;
  fs::remove_all(doomed, leftForTheNextStart);
}

void CheckpointFolder::supersede(int64_t step) const {
  renameFolder(placeOf(step), numberedName(folder / text(supersededPrefix, step)));
}

void CheckpointFolder::removeSuperseded() const { removeNamed(supersededPrefix); }
void CheckpointFolder::removeDrafts() const { removeNamed(draftPrefix); }

void CheckpointFolder::removeNamed(std::string_view prefix) const {
  std::error_code leftForTheNextStart;
  for (const fs::path &path : entriesOf(folder))
    if (path.filename().string().starts_with(prefix))
      fs::remove_all(path, leftForTheNextStart);
}

fs::path numberedName(const fs::path &path) {
  std::error_code missing;
  for (int64_t number = 1;; ++number)
    if (fs::path name = text(path.string(), '.', number); !fs::exists(name, missing))
      return name;
}

} // namespace acc::runtime
