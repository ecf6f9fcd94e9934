#include "job/SharedFolder.h"

#include "acc/Support/Error.h"
#include "acc/Support/Files.h"

#include <thread>

namespace fs = std::filesystem;

namespace acc::runtime {

using namespace std::chrono_literals;

bool appears(const fs::path &path) {
  // NFS remembers that a name was missing, until the folder that holds it is opened again.
  std::error_code missing;
  fs::path folder;
  for (const fs::path &part : fs::absolute(path).parent_path())
    fs::directory_iterator refresh(folder /= part, missing);
  return fs::exists(path, missing);
}

void requireShared(Job &job, const fs::path &folder, std::string_view flag) {
  const Placement &placement = job.placement();
  if (placement.machineOf.empty())
    return;
  std::string name = ".acc-probe-" + newToken();
  if (job.leads())
    writeFile(folder / name, "");
  fs::path probe = folder / job.broadcast(name);

  auto deadline = std::chrono::steady_clock::now() +
                  std::min<std::chrono::milliseconds>(3s, 1ms * placement.timeout.count() * 500);
  bool seen = placement.localRank != 0;
  while (!seen && std::chrono::steady_clock::now() < deadline)
    if (seen = appears(probe); !seen)
      std::this_thread::sleep_for(100ms);

  std::vector<std::string> blind =
      job.gather(seen ? "" : text("machine ", placement.machineOf[placement.rank]));
  std::erase(blind, "");
  if (std::error_code ignored; job.leads())
    fs::remove(probe, ignored);
  if (!blind.empty())
    throw InputError(text(flag, ": what machine 0 writes to ", fs::absolute(folder).string(),
                          " does not show on ", join(blind, ", "),
                          "; every rank writes there, so choose a folder on a shared file system"));
  job.barrier();
}

} // namespace acc::runtime
