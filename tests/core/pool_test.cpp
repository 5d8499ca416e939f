#include <cstring>
#include <thread>

#include "base/random.h"
#include "check.h"
#include "envs/builtin.h"
#include "pool/native_pool.h"
#include "pool/process_pool.h"

using namespace rlcore;

TEST(every_part_of_a_job_runs_exactly_once) {
  ThreadPool threads(4);
  int runs[4] = {};
  for (int round = 0; round < 4000; ++round)
    threads.run(round % 4 + 1, [&](size_t part) { ++runs[part]; });
  CHECK(runs[0] == 4000 && runs[1] == 3000 && runs[2] == 2000 && runs[3] == 1000);
}

TEST(threads_change_no_byte_of_any_env) {
  for (const EnvType& type : builtin_envs()) {
    for (size_t envs : {1, 4099}) {
      NativePool alone(type, std::vector<int32_t>(envs, 5), 1),
          shared(type, std::vector<int32_t>(envs, 5), 3);
      const Table actions(alone.shape().action, envs);
      const double options[] = {type.reset_options[0].value, type.reset_options[1].value};
      for (NativePool* pool : {&alone, &shared}) {
        for (int64_t env : pool->all()) pool->rng(env) = seeded_generator(env);
        pool->begin_reset(pool->all());
        pool->reset(pool->all(), options);
        pool->finish_reset(pool->all());
        for (int step = 0; step < 12; ++step)
          pool->step(pool->all(), actions.columns(), pool->outputs());
      }
      for (size_t c = 0; c < alone.outputs().all().size(); ++c) {
        const Column left = alone.outputs().all()[c], right = shared.outputs().all()[c];
        CHECK(std::memcmp(left.data, right.data, envs * left.row_bytes) == 0);
      }
    }
  }
}

TEST(workers_answer_every_request_with_its_own_result) {
  const PoolShape shape{7, {8}, {}, {8}};
  const auto signals = std::make_shared<WorkerSignals>(7, 3);
  ProcessPool pool(shape, signals, [](auto, bool) { return std::vector<size_t>(); }, false);
  const SharedRows rows(shape, pool.rows_descriptor());
  std::vector<std::jthread> workers;
  for (size_t worker = 0; worker < 3; ++worker) {
    workers.emplace_back([&, worker] {
      signals->serve(worker,
                     [&](size_t env) { copy_row(rows.results().obs(), env, rows.actions(), env); });
    });
  }
  pool.finish_reset(pool.all());
  const Table actions(shape.action, 7);
  for (int64_t round = 0; round < 3000; ++round) {
    for (int64_t env : pool.all()) actions.columns()[0].as<int64_t>()[env] = 7 * round + env;
    if (round % 2) {
      pool.step(pool.all(), actions.columns(), pool.outputs());
    } else {
      pool.send(pool.all(), actions.columns());
      CHECK(pool.receive(3, kForever).size() == 3);
      CHECK(pool.receive(7, kForever).size() == 4);
    }
    for (int64_t env : pool.all())
      CHECK(pool.outputs().obs()[0].as<int64_t>()[env] == 7 * round + env);
  }
  for (size_t worker = 0; worker < 3; ++worker) signals->summon(worker);
}
