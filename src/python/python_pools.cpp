#include "python/python_pools.h"

namespace rlcore {
namespace {

template <class NetworkSpec>
void blaming_row(NetworkSpec body) {
  try {
    body();
  } catch (const BadValue& error) {
    raise_env_error(std::max<int64_t>(error.row, 0), error.what());
  }
}

}  // namespace

InProcessPool::InProcessPool(const py::list& envs, std::shared_ptr<StepFormat> format)
    : Pool(format->shape()), runner_(envs, 0, format) {
  if (envs.size() != shape().envs) throw py::value_error("fewer envs than the pool has rows");
}

void InProcessPool::reset(size_t env, const py::dict& arguments) {
  if (!runner_.has(env)) throw py::index_error("no such env");
  runner_.reset(env, arguments, outputs());
}

void InProcessPool::run(Ids ids, Columns actions, const Results& out) {
  for (int64_t env : ids) runner_.step(env, actions, out);
}

BatchedPool::BatchedPool(py::object step, std::shared_ptr<StepFormat> format)
    : Pool(format->shape()), step_(std::move(step)), format_(std::move(format)) {}

void BatchedPool::write(const Layout& layout, py::handle value, Columns to) const {
  copy_rows(to, layout.checked(value, shape().envs).columns, all());
}

void BatchedPool::show(py::handle obs, py::handle info) {
  blaming_row([&] {
    write(format_->obs(), obs, outputs().obs());
    write(format_->info(), info, outputs().info());
  });
}

void BatchedPool::run(Ids, Columns actions, const Results& out) {
  const py::tuple result = call(step_, format_->action().gather(actions, all()));
  const auto envs = static_cast<int64_t>(shape().envs);
  const ScalarLeaves& scalars = scalar_leaves();
  blaming_row([&] {
    write(format_->obs(), result[0], out.obs());
    write(format_->info(), result[1], out.info());
    write(format_->obs(), result[2], out.final_obs());
    write(format_->info(), result[3], out.final_info());
    scalars.reward.write(result[4], envs, out.all()[Results::kReward].data);
    scalars.terminated.write(result[5], envs, out.all()[Results::kTerminated].data);
    scalars.truncated.write(result[6], envs, out.all()[Results::kTruncated].data);
    const py::object returns = Leaf("info['episode']['r']", NPY_FLOAT64).checked(result[7], envs);
    const py::object lengths = Leaf("info['episode']['l']", NPY_INT64).checked(result[8], envs);
    for (int64_t env : all()) {
      out.set(env, out.reward()[env], out.terminated()[env], out.truncated()[env]);
      out.reported()[env] = {reinterpret_cast<double*>(data_of(returns))[env],
                             reinterpret_cast<int64_t*>(data_of(lengths))[env]};
    }
  });
}

}  // namespace rlcore
