// Compiled once per instruction set.
#include <span>

#include "envs/acrobot.h"
#include "envs/cartpole.h"
#include "envs/mountain_car.h"
#include "envs/mountain_car_continuous.h"
#include "envs/pendulum.h"

namespace rlcore::RLCORE_ISA {

std::span<const EnvType> builtin_envs() {
  static constexpr EnvType kTypes[] = {
      describe<Acrobot>(),     describe<CartPole>(),
      describe<MountainCar>(), describe<MountainCarContinuous>(),
      describe<Pendulum>(),
  };
  static constexpr std::span<const EnvType> kAll = kTypes;
  return kAll;
}

}  // namespace rlcore::RLCORE_ISA
