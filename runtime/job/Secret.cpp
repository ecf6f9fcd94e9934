#include "job/Secret.h"

#include "acc/Support/Cache.h"
#include "acc/Support/Environment.h"
#include "acc/Support/Error.h"
#include "acc/Support/Files.h"
#include "acc/Support/Hash.h"
#include "acc/Support/Text.h"
#include "job/SharedFolder.h"

#include <fstream>

namespace fs = std::filesystem;

namespace acc::runtime {

SecretFiles secretFilesOf(const JobRequest &request) {
  std::vector<fs::path> folders{"."};
  if (!request.out.empty())
    folders.emplace_back(request.out);
  for (const char *variable : {"SLURM_SUBMIT_DIR", "PBS_O_WORKDIR", "LS_SUBCWD"})
    if (std::optional<std::string> folder = environment(variable))
      folders.emplace_back(*folder);
  if (environment("ACC_CACHE_DIR") || environment("XDG_CACHE_HOME") || environment("HOME"))
    folders.push_back(cacheFolder());
  std::string name = text(".acc-secret-", std::hex,
                          hashBytes(text(request.mainHost, ' ', request.mainPort.value_or(0))));
  for (fs::path &folder : folders)
    folder = fs::absolute(folder / name);
  return folders;
}

void writePrivately(const fs::path &path, const std::string &contents) {
  std::error_code reportedBelow;
  fs::create_directories(path.parent_path(), reportedBelow);
  AtomicFile file(path, S_IRUSR | S_IWUSR);
  file.append(contents);
  file.commit();
}

void leaveSecret(const SecretFiles &files, const std::string &token) {
  size_t failures = 0;
  for (const fs::path &path : files) {
    try {
      writePrivately(path, token);
    } catch (const std::runtime_error &error) {
      if (++failures == files.size())
        throw InputError(text("the job needs a secret, and ", error.what(), "; set ",
                              variable::token, " to the same one on every machine"));
    }
  }
}

void withdrawSecret(const SecretFiles &files) {
  std::error_code ignored;
  for (const fs::path &path : files)
    fs::remove(path, ignored);
}

std::vector<std::string> findSecrets(const SecretFiles &files) {
  std::vector<std::string> tokens;
  for (const fs::path &path : files)
    if (std::string token; appears(path) && std::ifstream(path) >> token)
      tokens.push_back(token);
  return tokens;
}

} // namespace acc::runtime
