// What becomes of a job when its processes are killed or stopped.
#include "ToyJob.h"
#include "job/Process.h"

#include <csignal>
#include <fstream>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <thread>

namespace acc::test {
namespace {

class Launch : public ToyJob {
public:
  /// Ranks that outlive their launcher become this process's children, so that we see them end.
  Launch() { ::prctl(PR_SET_CHILD_SUBREAPER, 1); }
  ~Launch() override { ::prctl(PR_SET_CHILD_SUBREAPER, 0); }

protected:
  /// Starts a job of three ranks that never ends, and waits for its first step.
  void startEndless(const std::string &flags = "") {
    std::filesystem::remove_all(folder / "train-out");
    launcher = start(text("acc-launch ", flags, " train --data data --steps 1000000000000"));
    while (std::ifstream(folder / "train-out/metrics.jsonl").peek() == EOF) {
      siginfo_t ended{};
      ::waitid(P_PID, launcher, &ended, WEXITED | WNOHANG | WNOWAIT);
      ASSERT_EQ(ended.si_pid, 0) << finish(launcher).output;
      std::this_thread::sleep_for(std::chrono::milliseconds(5));
    }
    ranks.clear();
    for (const auto &entry : std::filesystem::directory_iterator("/proc"))
      if (contents(entry.path() / "status").find(text("\nPPid:\t", launcher, '\n')) !=
          std::string::npos)
        for (int rank = 0; rank < 3; ++rank)
          if (contents(entry.path() / "environ").find(text("ACC_RANK=", rank)) != std::string::npos)
            ranks[rank] = std::stoi(entry.path().filename());
    ASSERT_EQ(ranks.size(), 3);
  }

  void expectEnd(int status, const std::string &words) {
    Outcome outcome = finish(launcher);
    EXPECT_EQ(outcome.status, status);
    EXPECT_THAT(outcome.output, HasSubstr(words));
    for (auto [rank, process] : ranks)
      EXPECT_EQ(::waitpid(process, nullptr, WNOHANG), -1) << "rank " << rank << " was left behind";
    std::vector<std::string> files{"metrics.jsonl"};
    if (status == 128 + SIGTERM)
      files.insert(files.begin(), "checkpoints");
    EXPECT_EQ(folder.list("train-out"), files);
  }

  pid_t launcher = 0;
  std::map<int, pid_t> ranks;

private:
  static std::string contents(const std::filesystem::path &path) {
    return text(std::ifstream(path).rdbuf());
  }
};

TEST_F(Launch, NamesTheRankThatDied) {
  for (int rank : {0, 1, 2}) {
    ASSERT_NO_FATAL_FAILURE(startEndless());
    ::kill(ranks.at(rank), SIGKILL);
    expectEnd(1, text("error: rank ", rank, " was killed by SIGKILL"));
  }
}

TEST_F(Launch, NamesTheRankThatStopped) {
  ASSERT_NO_FATAL_FAILURE(startEndless("--timeout 3"));
  ::kill(ranks.at(1), SIGSTOP);
  expectEnd(1, "error: rank 1 was stopped");
}

TEST_F(Launch, EndsTheJobWhenAskedTo) {
  for (int number : {SIGINT, SIGTERM}) {
    ASSERT_NO_FATAL_FAILURE(startEndless());
    ::kill(launcher, number);
    expectEnd(128 + number, "ended the job on " + runtime::signalName(number));
  }
}

TEST_F(Launch, TakesItsRanksAlongWhenKilled) {
  ASSERT_NO_FATAL_FAILURE(startEndless());
  ::kill(launcher, SIGKILL);
  finish(launcher);
  for (auto [rank, process] : ranks)
    EXPECT_EQ(runtime::describeEnd(runtime::waitForProcess(process)), "was killed by SIGKILL");
}

TEST_F(Launch, KeepsTwoJobsApart) {
  ASSERT_NO_FATAL_FAILURE(startEndless());
  EXPECT_EQ(run("acc-launch train --data data --no-shuffle --out other").status, 0);
  EXPECT_THAT(logged("loss", "other"), ElementsAre(276, 852));
  EXPECT_THAT(run("acc-launch train --data data").output,
              HasSubstr("another run is writing to train-out"));
  ::kill(launcher, SIGTERM);
  expectEnd(128 + SIGTERM, "ended the job");
}

} // namespace
} // namespace acc::test
