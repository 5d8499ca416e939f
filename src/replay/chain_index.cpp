#include "replay/chain_index.h"

#include <algorithm>

namespace rlcore {

void ChainIndex::update(const Store& store) {
  const Counters& live = store.counters();
  if (wipes_ != store.wipes()) *this = {};
  wipes_ = store.wipes();
  if (end_ == live.end) return;

  const Serial start = std::max(end_, live.oldest);
  std::vector<bool> placed(static_cast<size_t>(live.end - start));
  places_.resize(std::min<size_t>(live.end, store.ring.slots()));
  const auto append = [&](const std::shared_ptr<Serials>& chain, Serial serial) {
    places_[store.slot_of(serial)] = {chain, chain->dropped + chain->serials.size()};
    chain->serials.push_back(serial);
    placed[serial - start] = true;
  };
  const auto follow = [&](const std::shared_ptr<Serials>& chain) {
    const std::vector<Serial>& serials = chain->serials;
    while (store.ring[store.slot_of(serials.back())].flags & Record::kLinked)
      append(chain, store.after(serials.back()));
  };

  for (const auto& chain : open_) {
    std::vector<Serial>& serials = chain->serials;
    if (serials.back() < live.oldest) continue;
    // Or an episode that never ends would grow without bound.
    if (const size_t half = serials.size() / 2; serials[half] < live.oldest) {
      serials.erase(serials.begin(), serials.begin() + static_cast<ptrdiff_t>(half));
      chain->dropped += half;
    }
    follow(chain);
  }
  for (Serial serial = start; serial < live.end; ++serial) {
    if (placed[serial - start]) continue;
    const auto chain = std::make_shared<Serials>();
    append(chain, serial);
    follow(chain);
  }

  open_.clear();
  for (const Stream& stream : store.streams()) {
    if (stream.open && stream.origin >= live.oldest)
      open_.push_back(places_[store.slot_of(stream.newest)].chain);
  }
  end_ = live.end;
}

}  // namespace rlcore
