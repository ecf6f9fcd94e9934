// A program small enough to write by hand, and the means to run it as a user would.
#pragma once

#include "Fixtures.h"
#include "acc/Support/Version.h"

#include <sys/types.h>

namespace acc::test {

/// Takes batches of 12 rows of `x`, whose width is a named dimension, and of `id`, an index below
/// 50. Its loss is the sum of the batch's `x`, and its gradient norm is the learning rate. It has a
/// fault when the momentum is not zero. Its weights never change: `rows` and `columns`, 5x7 and
/// split along those, and the whole `count`.
///
/// Its evaluation gives twice the last batch's loss, from constants that lie over those of
/// training. It predicts `x` itself, under the name `/echo`.
program::Program toyProgram(int64_t ranks, int64_t width = 2);

struct Outcome {
  /// As a shell gives it: 128 plus the number for a signal.
  int status = 0;
  std::string output;
};

/// A folder holding `train` and `data`, 24 rows in which `x` counts from 0.
class ToyJob : public testing::Test {
public:
  ToyJob();
  ~ToyJob() override;

protected:
  void compile(const program::Program &program, bool withWeights = true,
               std::string_view build = buildId()) const;

  /// Runs a shell command in the folder, where `acc-launch` is on the PATH.
  pid_t start(const std::string &command);
  Outcome finish(pid_t process);
  Outcome run(const std::string &command) { return finish(start(command)); }

  std::vector<double> logged(const std::string &key, const std::string &out = "train-out") const;

  Folder folder;

private:
  /// The file that takes each unfinished process's output.
  std::map<pid_t, std::string> outputs;
  int started = 0;
};

} // namespace acc::test
