#include "acc/Support/TemporaryFolder.h"

#include "acc/Support/Environment.h"
#include "acc/Support/Error.h"

#include <atomic>
#include <csignal>
#include <unistd.h>

namespace acc {

namespace {

std::atomic<const TemporaryFolder *> current;

} // namespace

TemporaryFolder::TemporaryFolder(std::initializer_list<const char *> fileNames) {
  std::string parent = environment("TMPDIR").value_or("/tmp");
  std::string name = parent + "/acc-compile-XXXXXX";
  if (!mkdtemp(name.data()))
    throw RunError("cannot make a folder in " + parent + "; set TMPDIR to a writable one");
  folder = name;
  for (const char *file : fileNames)
    files.push_back(folder / file);

  current = this;
  for (int signal : {SIGHUP, SIGINT, SIGPIPE, SIGTERM}) {
    // A signal that is ignored, as under nohup, stays so.
    if (auto before = std::signal(signal, removeAndEnd); before == SIG_DFL)
      handledSignals.push_back(signal);
    else
      std::signal(signal, before);
  }
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(folder, ignored);
  for (int signal : handledSignals)
    std::signal(signal, SIG_DFL);
}

void TemporaryFolder::removeAndEnd(int signal) {
  for (const std::filesystem::path &file : current.load()->files)
    unlink(file.c_str());
  rmdir(current.load()->folder.c_str());
  std::signal(signal, SIG_DFL);
  std::raise(signal);
}

} // namespace acc
