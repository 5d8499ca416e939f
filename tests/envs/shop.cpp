// Uses all that rlcore/env.h offers beyond one array and one choice.
#include <rlcore/env.h>

struct Shop {
  static constexpr const char* kId = "Shop";
  static constexpr int32_t kTimeLimit = 4;
  static constexpr int64_t kDiscreteActions[] = {3, 2};
  static constexpr const char* kTables[] = {"prices"};

  struct Obs {
    bool open[2];
    double price;
    int64_t day, last[2];
    uint8_t shelf[2][3];
  };
  static constexpr rlcore::Field kObs[] = {RLCORE_FIELD(Obs, open), RLCORE_FIELD(Obs, price, 0, 9),
                                           RLCORE_DISCRETE(Obs, day, 5),
                                           RLCORE_DISCRETE(Obs, last, 3), RLCORE_FIELD(Obs, shelf)};

  struct Info {
    bool action_mask[5];
    float noise;
    int days;
  };
  static constexpr rlcore::Field kInfo[] = {RLCORE_FIELD(Info, action_mask),
                                            RLCORE_FIELD(Info, noise), RLCORE_FIELD(Info, days)};
  using Picture = uint8_t[16][32][3];

  int day;
  int64_t last[2];
  double noise;

  void reset(rlcore::Context& context) { noise = context.rng.normal(1, 2); }

  rlcore::Outcome step(const int64_t* action, rlcore::Context&) {
    std::copy_n(action, 2, last);
    ++day;
    return {noise, false};
  }

  void observe(Obs& obs, const rlcore::Context& context) const {
    obs.open[day % 2] = true;
    obs.price = context.table(0)(day, 1);
    obs.day = day;
    std::copy_n(last, 2, obs.last);
    obs.shelf[1][2] = 7;
  }

  void inform(Info& info) const {
    info = {{true, day == 1, true, false, true}, static_cast<float>(noise), day};
  }

  void draw(Picture& picture) const { picture[0][day][0] = 255; }
};

RLCORE_ENV(Shop)
