// The ceiling for a MuJoCo task: it replays recorded episodes, and does nothing but simulate.
#include <mujoco/mujoco.h>
#include <string.h>

// A step whose `first` is set starts from its row of `states`, which has qpos and then qvel.
void replay(const mjModel* model, mjData* data, int steps, int frames, const char* first,
            const double* states, const double* actions) {
  for (int step = 0; step < steps; ++step) {
    if (first[step]) {
      const double* state = states + step * (model->nq + model->nv);
      memcpy(data->qpos, state, model->nq * sizeof(double));
      memcpy(data->qvel, state + model->nq, model->nv * sizeof(double));
    }
    memcpy(data->ctrl, actions + step * model->nu, model->nu * sizeof(double));
    for (int frame = 0; frame < frames; ++frame) mj_step(model, data);
  }
}

// Turns MuJoCo's profiler on or off, and returns what to put back.
mjfTime swap_clock(mjfTime clock) {
  const mjfTime before = mjcb_time;
  mjcb_time = clock;
  return before;
}
