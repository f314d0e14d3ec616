// Transposes a pooling call's planes to the other layout and back, a group of planes at a time.
#pragma once

#include "ops/pool/cpu/kernels.h"

namespace baracuda::cpu {

class PlaneGroups {
 public:
  // Groups are cut from the whole batch if the call has one channel, or else from each sample.
  PlaneGroups(const PoolCall& call, i64 size)
      : call_(call),
        packs_(call.channels == 1),
        size_(size),
        planes_(packs_ ? call.batch : call.channels),
        groups_(ceil_div(planes_, size)) {
    const bool forward = call.is_forward();
    const i64 inputs = call.windows.inputs(), outputs = call.windows.outputs();
    const int input_bytes = byte_width(call.input_type),
              output_bytes = byte_width(call.output_type);
    source_ = copy(call.source, forward ? inputs : outputs, forward ? input_bytes : output_bytes);
    result_ = copy(call.result, forward ? outputs : inputs, forward ? output_bytes : input_bytes);
    saved_ = copy(call.saved, outputs, byte_width(call.saved_type));
    x_ = copy(call.x, inputs, input_bytes);
  }

  i64 count() const { return (packs_ ? 1 : call_.batch) * groups_; }
  size_t bytes() const { return bytes_; }

  // The call on a group that is copied to `staging`.
  PoolCall call_on(i64 group, char* staging) const {
    PoolCall part = call_;
    part.batch = packs_ ? 1 : planes_in(group);
    part.channels = packs_ ? size_ : 1;
    part.source = staging + source_.offset;
    part.result = staging + result_.offset;
    part.saved = staging + saved_.offset;
    part.x = staging + x_.offset;
    if (call_.samples) {
      part.samples +=
          (group / groups_ * planes_ + group % groups_ * size_) * call_.windows.samples_per_plane();
    }
    return part;
  }

  // The positions are cut into `all` equal parts, and these move some of the parts.
  void stage(i64 group, char* staging, Range<i64> parts = {0, 1}, i64 all = 1) const {
    move(source_, true, group, staging, parts, all);
    move(x_, true, group, staging, parts, all);
    if (call_.is_derivative()) move(saved_, true, group, staging, parts, all);
  }
  void unstage(i64 group, char* staging, Range<i64> parts = {0, 1}, i64 all = 1) const {
    move(result_, false, group, staging, parts, all);
    if (!call_.is_derivative()) move(saved_, false, group, staging, parts, all);
  }

 private:
  // One of the call's arrays, and its place in the staging buffer.
  struct Copy {
    char* array;
    i64 positions;
    int bytes;
    size_t offset;
  };

  Copy copy(const void* array, i64 positions, int bytes) {
    const Copy copy{static_cast<char*>(const_cast<void*>(array)), array ? positions : 0, bytes,
                    bytes_};
    bytes_ += round_up<i64>(size_ * copy.positions * bytes, 64);
    return copy;
  }

  i64 planes_in(i64 group) const { return least(size_, planes_ - group % groups_ * size_); }

  void move(const Copy& copy, bool inwards, i64 group, char* staging, Range<i64> parts,
            i64 all) const {
    const i64 each = ceil_div(copy.positions, all), begin = parts.begin * each;
    const i64 positions = least(parts.end * each, copy.positions) - begin;
    if (positions <= 0) return;
    const i64 first = group % groups_ * size_, sample = group / groups_ * planes_ * copy.positions;
    char* const array = copy.array + (sample + first * (packs_ ? copy.positions : 1)) * copy.bytes;
    char* const staged = staging + copy.offset;
    const Table planes{(packs_ ? array : staged) + begin * copy.bytes, copy.positions * copy.bytes};
    const Table pixels =
        Table{packs_ ? staged : array, (packs_ ? size_ : planes_) * copy.bytes}.from_row(begin);
    if (packs_ == inwards) {
      const ReadAhead ahead =
          packs_ ? ReadAhead(address(array) + size_ * planes.pitch) : ReadAhead();
      pool_kernels().transpose(planes, planes_in(group), positions, copy.bytes, pixels, ahead);
    } else {
      pool_kernels().transpose(pixels, positions, planes_in(group), copy.bytes, planes, {});
    }
  }

  const PoolCall& call_;
  const bool packs_;  // planes into channels
  const i64 size_, planes_, groups_;
  size_t bytes_ = 0;
  Copy source_, result_, saved_, x_;
};

}  // namespace baracuda::cpu
