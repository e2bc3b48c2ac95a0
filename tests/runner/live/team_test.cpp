/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

#include <chrono>
#include <ctime>
#include <thread>
#include <vector>

#include "check.h"
#include "kernels/team.h"

using moshi::Team;
using namespace std::chrono_literals;

namespace {

/// The counts are plain, so the sanitizer sees a result that is not handed
/// over.
bool does_each_item_once(Team& team, int jobs) {
  bool once = true;
  for (int job = 0; job < jobs; ++job) {
    std::vector<int> counts(job % 23);
    team.run(static_cast<int>(counts.size()), [&](int i) { ++counts[i]; });
    once = once && counts == std::vector<int>(counts.size(), 1);
    if (job % 500 == 0) {
      std::this_thread::sleep_for(2ms); // the others fall asleep
    }
  }
  return once;
}

/// The caller stalls until most is done, so someone else must take its share.
void run_with_a_stalled_caller(Team& team) {
  std::atomic<int> done{0};
  const std::thread::id caller = std::this_thread::get_id();
  team.run(40, [&](int) {
    while (std::this_thread::get_id() == caller && done < 35) {
      std::this_thread::yield();
    }
    ++done;
  });
  CHECK(done == 40);
}

} // namespace

TEST(each_item_is_done_once) {
  for (const int size : {1, 2, 5}) {
    CHECK(does_each_item_once(*Team::start(size), 5000));
  }
}

TEST(two_streams_share_a_team) {
  const auto team = Team::start(3);
  bool theirs = false;
  std::thread other([&] { theirs = does_each_item_once(*team, 5000); });
  const bool ours = does_each_item_once(*team, 5000);
  other.join();
  CHECK(ours && theirs);
}

TEST(the_others_take_over_from_a_slow_core_and_then_sleep) {
  const auto team = Team::start(2);
  for (int i = 0; i < 2; ++i) {
    run_with_a_stalled_caller(*team);
    const std::clock_t before = std::clock();
    std::this_thread::sleep_for(400ms);
    CHECK(std::clock() - before < CLOCKS_PER_SEC / 10);
  }
}
