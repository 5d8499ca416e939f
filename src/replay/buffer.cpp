// Writing to the buffer. A writer may be killed between any two stores, so a slot loses its flags
// before it is reused and gains them last, and `repair` derives all else from the flags.
#include "replay/buffer.h"

#include <cfloat>
#include <cmath>
#include <new>
#include <numeric>
#include <stdexcept>
#include <string>

#include "base/host.h"

namespace rlcore {
namespace {

// Below this, a write is over sooner than the host can be handed back and forth.
constexpr size_t kBytesWorthReleasing = 1 << 18;

// Only the compiler could reorder what a killed process leaves behind.
void keep_order() { std::atomic_signal_fence(std::memory_order_seq_cst); }

// Each stream's newest observation waits for its transition in a slot beyond the capacity.
Ring ring_for(const BufferShape& shape) {
  return {shape.obs, shape.action, shape.capacity + shape.streams};
}

size_t tree_bytes(const BufferShape& shape) {
  return shape.prioritized ? SumTree::bytes_needed(ring_for(shape).slots(), shape.weigh_by_buffer)
                           : 0;
}

}  // namespace

size_t Buffer::bytes_needed(const BufferShape& shape) {
  return sizeof(Header) + round_up(shape.streams * sizeof(Stream), kCacheLine) + tree_bytes(shape) +
         ring_for(shape).bytes_needed();
}

Buffer::Buffer(BufferShape shape, uint64_t seed)
    : shape_(std::move(shape)),
      ring_(ring_for(shape_)),
      memory_(SharedMemory::create(bytes_needed(shape_))),
      header_(*new (memory_.data()) Header{}) {
  header_.seed = seed;
  std::byte* records = memory_.data() + memory_.size() - ring_.bytes_needed();
  ring_.bind(records);
  if (shape_.prioritized)
    tree_.emplace(records - tree_bytes(shape_), ring_.slots(), shape_.weigh_by_buffer);
  header_.largest_mass = 1;
}

std::span<Buffer::Stream> Buffer::streams() const {
  return {reinterpret_cast<Stream*>(&header_ + 1), shape_.streams};
}

BufferCounts Buffer::counts() {
  Lock lock(*this);
  return header_.counts;
}

void Buffer::repair() {
  for (Stream& stream : streams()) stream.open = false;
  header_.counts.size = 0;
  const auto used = static_cast<Slot>(std::min<uint64_t>(header_.end, ring_.slots()));
  for (Slot slot = 0; slot < used; ++slot) {
    const bool live = ring_[slot].flags & Record::kTransition;
    header_.counts.size += live;
    if (tree_ && live != (tree_->mass(slot) > 0)) tree_->set(slot, live ? header_.largest_mass : 0);
  }
  if (tree_) tree_->refresh_all();
}

void Buffer::set_mass(Slot slot, double mass) {
  if (!tree_) return;
  tree_->set(slot, mass);
  changed_.push_back(slot);
}

void Buffer::refresh_tree() {
  if (tree_) tree_->refresh(changed_);
  changed_.clear();
}

void Buffer::evict_oldest() {
  const Slot slot = ring_.slot_of(header_.oldest);
  if (ring_[slot].flags & Record::kTransition) {
    ring_[slot].flags = 0;
    --header_.counts.size;
    set_mass(slot, 0);
  }
  keep_order();
  ++header_.oldest;
}

void Buffer::commit_ahead() {
  const size_t ring_start = memory_.size() - ring_.bytes_needed();
  const size_t reach = ring_start + static_cast<size_t>(header_.end + 1) * ring_.record_bytes();
  for (; header_.committed < reach; header_.committed += kHugePage)
    memory_.commit(header_.committed);
}

Serial Buffer::take_slot() {
  if (header_.committed < memory_.size()) commit_ahead();
  if (static_cast<size_t>(header_.end - header_.oldest) == ring_.slots()) evict_oldest();
  keep_order();
  return header_.end++;
}

void Buffer::interrupt(Stream& stream) {
  if (!stream.open) return;
  stream.open = false;
  ++header_.counts.interruptions;
  if (stream.previous_serial >= header_.oldest) ring_[stream.previous].flags |= Record::kTruncated;
}

void Buffer::append(Stream& stream, const Transitions& from, size_t row, bool last) {
  while (header_.counts.size >= shape_.capacity) evict_oldest();
  // The slot of a stream that fell a whole ring behind is gone, or will be once the next is taken.
  const Serial survives =
      std::max(header_.oldest, header_.end + 1 - static_cast<Serial>(ring_.slots()));
  bool continues = stream.open && stream.newest >= survives;
  Slot slot = ring_.slot_of(stream.newest);
  const bool vouched = from.follows && from.follows[row] == stream.newest;
  if (continues && !vouched && !ring_.has_obs(slot, from.obs, row)) {
    interrupt(stream);
    continues = false;
  }
  const Serial serial = continues ? stream.newest : take_slot();
  if (!continues) {
    slot = ring_.slot_of(serial);
    ring_.write_obs(slot, from.obs, row);
  }

  const Serial next = take_slot();
  Record& record = ring_[slot];
  record.next = ring_.slot_of(next);
  record.reward = static_cast<float>(from.reward[row]);
  const bool terminated = from.terminated[row];
  const bool truncated = from.truncated[row] || (last && !terminated);
  ring_.write_obs(record.next, terminated || truncated ? from.final_obs : from.next_obs, row);
  ring_.write_action(slot, from.action, row);
  if (from.follows) from.follows[row] = next;
  keep_order();
  record.flags =
      Record::kTransition | terminated * Record::kTerminated | truncated * Record::kTruncated;

  set_mass(slot, header_.largest_mass);
  stream = {!terminated && !truncated, slot, serial, next};
  ++header_.counts.added;
  ++header_.counts.size;
}

void Buffer::check_rewards(Ids rows, const double* reward) const {
  for (int64_t row : rows) {
    if (std::abs(reward[row]) <= FLT_MAX) continue;
    throw std::invalid_argument("reward in row " + std::to_string(row) +
                                " does not fit float32, in which replay stores it");
  }
}

void Buffer::add(Ids ids, Ids rows, const Transitions& from, Ids cut) {
  check_rewards(rows, from.reward);
  Released released(rows.size() * ring_.record_bytes() > kBytesWorthReleasing);
  Lock lock(*this);
  for (int64_t id : cut) interrupt(streams()[id]);
  for (size_t k = 0; k < ids.size(); ++k) append(streams()[ids[k]], from, rows[k], false);
  refresh_tree();
}

void Buffer::add_episode(size_t count, const Transitions& from) {
  std::vector<int64_t> rows(count);
  std::iota(rows.begin(), rows.end(), 0);
  check_rewards(rows, from.reward);
  Released released(count * ring_.record_bytes() > kBytesWorthReleasing);
  Lock lock(*this);
  Stream stream{};
  for (size_t row = 0; row < count; ++row) append(stream, from, row, row + 1 == count);
  refresh_tree();
}

void Buffer::truncate(Ids ids) {
  Lock lock(*this);
  for (int64_t id : ids) interrupt(streams()[id]);
}

}  // namespace rlcore
