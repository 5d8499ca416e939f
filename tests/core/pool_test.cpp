#include <cstring>
#include <thread>

#include "base/random.h"
#include "check.h"
#include "envs.h"
#include "pool/process_pool.h"

using namespace rlcore;

TEST(every_part_of_a_job_runs_exactly_once) {
  ThreadPool threads(4);
  int runs[4] = {};
  for (int round = 0; round < 4000; ++round)
    threads.run(round % 4 + 1, [&](size_t part) { ++runs[part]; });
  CHECK(runs[0] == 4000 && runs[1] == 3000 && runs[2] == 2000 && runs[3] == 1000);
}

TEST(every_env_gives_the_same_bytes_on_any_threads_and_processor) {
  uint64_t digest = 0;
  for (const EnvType& type : builtin_envs()) {
    for (size_t envs : {1, 4099}) {
      NativePool alone(native_env(type), std::vector<int32_t>(envs, 5), 1),
          shared(native_env(type), std::vector<int32_t>(envs, 5), 3);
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
      const Column obs = alone.outputs().obs()[0];
      for (size_t at = 0; at < envs * obs.row_bytes; ++at)
        digest = mix_bits(digest + static_cast<uint64_t>(obs.data[at]));
    }
  }
  // The Python tests hold these envs to Gymnasium's, and this holds other processors to those.
  CHECK(digest == 0x87e09f389be6d4d4);
}

TEST(slow_envs_with_records_and_info_are_shared_out_one_by_one) {
  struct Record {
    int64_t count;
    float half;
  };
  NativeEnv env{
      .step =
          [](const Slice& slice) {
            for (size_t i = 0; i < slice.count; ++i) {
              const int64_t count = ++static_cast<int64_t*>(slice.objects)[i];
              static_cast<Record*>(slice.obs)[i] = {count, count / 2.0f};
              static_cast<int32_t*>(slice.info)[i] = static_cast<int32_t>(-count);
            }
          },
      .reset = [](const Slice&, const uint32_t*, size_t, const double*) {},
      .object_bytes = sizeof(int64_t),
      .step_nanoseconds = 1e9,
      .obs = {sizeof(Record), {{"", 0, 1, {'i', 8}, {'i', 8}}, {"", 8, 1, {'f', 4}, {'f', 4}}}},
      .action = one_array(8),
      .info = {4, {{"", 0, 1, {'i', 4}, {'f', 8}}}},
      .accepts = [](size_t, const std::byte*, size_t) { return true; }};
  NativePool pool(env, std::vector<int32_t>(37, 0), 3);
  const Table actions(pool.shape().action, 37);
  for (int64_t i : pool.all()) pool.seed(i, Pcg64{});
  pool.reset(pool.all(), {});
  pool.finish_reset(pool.all());
  for (int step = 0; step < 50; ++step) pool.step(pool.all(), actions.columns(), pool.outputs());
  const Results out = pool.outputs();
  for (int64_t i : pool.all()) {
    CHECK(out.obs()[0].as<int64_t>()[i] == 50 && out.final_obs()[1].as<float>()[i] == 25);
    CHECK(out.info()[0].as<double>()[i] == -50 && out.info()[1].as<bool>()[i] && !out.first()[i]);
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
