#include "daemons/applier/read/response.h"

#include <algorithm>
#include <limits>

#include "shared/base/wire.h"

namespace bulkhead::applier {
namespace {

// etcdserverpb.RangeResponse.
constexpr uint32_t kHeaderField = 1;
constexpr uint32_t kKvsField = 2;
constexpr uint32_t kMoreField = 3;
constexpr uint32_t kCountField = 4;

// A response up to this size is sent whole, and a larger one in parts of about this size. What
// follows the first part is read twice: first for its size, which needs no large value.
constexpr size_t kPartBytes = 1 << 20;
// gRPC's bound, as etcd sets it.
constexpr uint64_t kResponseBytesMax = std::numeric_limits<int32_t>::max();
constexpr size_t kBytesKept = 4 << 20;

void AppendCount(std::string& out, bool more, int64_t count) {
  wire::AppendNumber(out, kMoreField, more ? 1 : 0);
  wire::AppendNumber(out, kCountField, count);
}

class ResponseJob : public ReadJob {
 public:
  ResponseJob(const Header& header, std::string bytes, std::vector<Response::Gap> gaps,
              bool took_effect)
      : bytes_(std::move(bytes)),
        gaps_(std::move(gaps)),
        fillings_(gaps_.size()),
        took_effect_(took_effect) {
    header.AppendTo(part_);
  }

  std::optional<Output> Step(const View& view, Budget& budget) override {
    if (size_ == 0) {
      if (!MeasureScans(view, budget)) return std::nullopt;
      if (status_.ok()) MeasureWhole();
      if (!status_.ok()) return Failure();
    }
    part_.reserve(std::min<uint64_t>(size_ - sent_, kPartBytes + kPartBytes / 8));
    const bool finished = Write(view, budget);
    if (!finished && part_.size() < kPartBytes) return std::nullopt;
    // A part may happen to end with the last record, before the scan knows that it is the last.
    const bool first = sent_ == 0;
    sent_ += part_.size();
    const bool last = sent_ == size_;
    return Output{.kind = first && last ? ipc::Result::kResponse : ipc::Result::kPart,
                  .size = size_,
                  .bytes = std::exchange(part_, {}),
                  .last = last};
  }

  size_t HeldBytes() const override {
    size_t bytes = part_.size() + kept_bytes_;
    for (const Response::Gap& gap : gaps_) bytes += gap.scan ? gap.scan->sort_bytes() : 0;
    return bytes;
  }

  std::unique_ptr<ReadJob> NewPrefetchJob() override {
    const bool one_range = status_.ok() && gaps_.size() == 1 && gaps_[0].scan != nullptr;
    return one_range ? gaps_[0].scan->NewPrefetchJob() : nullptr;
  }

 private:
  // What goes in a gap: records, and then a tail.
  struct Filling {
    uint64_t records_size = 0;
    std::string records;  // Those that fit the first part.
    std::string tail;
  };

  bool MeasureScans(const View& view, Budget& budget) {
    for (; next_gap_ < gaps_.size() && status_.ok(); ++next_gap_) {
      const Response::Gap& gap = gaps_[next_gap_];
      if (gap.scan == nullptr) continue;
      Filling& filling = fillings_[next_gap_];
      const auto measure = [&](const Record& record) {
        const size_t size = wire::BytesSize(gap.field, record.KeyValueSize());
        filling.records_size += size;
        records_size_ += size;
        if (records_size_ > kPartBytes) {
          gap.scan->SkipValues();
        } else {
          record.AppendField(filling.records, gap.field);
          kept_bytes_ += size;
        }
        return true;
      };
      if (budget.exhausted() || !gap.scan->Step(view, budget, measure)) return false;
      status_ = gap.scan->status();
      if (gap.with_count) AppendCount(filling.tail, gap.scan->more(), gap.scan->count());
    }
    return true;
  }

  // Inner messages come later, so going backwards finds each length before it is needed.
  void MeasureWhole() {
    std::vector<uint64_t> filled_from(gaps_.size() + 1);
    for (size_t i = gaps_.size(); i-- > 0;) {
      const Response::Gap& gap = gaps_[i];
      Filling& filling = fillings_[i];
      if (gap.scan == nullptr) {
        const uint64_t filled_inside = filled_from[i + 1] - filled_from[gap.end_gap];
        wire::AppendVarint(filling.tail, gap.end_offset - gap.offset + filled_inside);
      } else {
        gap.scan->Rewind();
      }
      filled_from[i] = filled_from[i + 1] + filling.records_size + filling.tail.size();
    }
    size_ = part_.size() + bytes_.size() + filled_from[0];
    next_gap_ = 0;
    unread_bytes_ = records_size_ - kept_bytes_;
    if (size_ > kResponseBytesMax) {
      status_ = absl::ResourceExhaustedError("grpc: trying to send message larger than max (" +
                                             std::to_string(size_) + " vs. " +
                                             std::to_string(kResponseBytesMax) + ")");
    }
  }

  bool Write(const View& view, Budget& budget) {
    for (; next_gap_ < gaps_.size(); ++next_gap_) {
      const Response::Gap& gap = gaps_[next_gap_];
      part_.append(bytes_, next_byte_, gap.offset - next_byte_);
      next_byte_ = gap.offset;
      Filling& filling = fillings_[next_gap_];
      part_.append(filling.records);
      kept_bytes_ -= filling.records.size();
      std::string().swap(filling.records);
      const auto write = [&](const Record& record) {
        const size_t before = part_.size();
        if (before >= kPartBytes) return false;
        record.AppendField(part_, gap.field);
        unread_bytes_ -= part_.size() - before;
        // Stop here, or the scan would read the next value in vain.
        if (part_.size() >= kPartBytes && unread_bytes_ > 0) budget.Exhaust();
        return true;
      };
      if (gap.scan != nullptr && !gap.scan->Step(view, budget, write)) return false;
      part_.append(filling.tail);
    }
    part_.append(bytes_, next_byte_);
    return true;
  }

  Output Failure() const {
    Output output = Output::Error(status_);
    if (took_effect_) output.bytes += " (the request itself took effect)";
    return output;
  }

  const std::string bytes_;
  const std::vector<Response::Gap> gaps_;
  std::vector<Filling> fillings_;
  const bool took_effect_;
  absl::Status status_;
  uint64_t records_size_ = 0;
  size_t kept_bytes_ = 0;      // In `fillings_`.
  uint64_t unread_bytes_ = 0;  // Of the records that were not kept.
  uint64_t size_ = 0;          // Once measured.
  uint64_t sent_ = 0;
  size_t next_gap_ = 0;
  size_t next_byte_ = 0;
  std::string part_;
};

class RangeStreamJob : public ReadJob {
 public:
  RangeStreamJob(std::unique_ptr<RangeScan> scan, const Header& header, size_t message_bytes,
                 bool single_message)
      : scan_(std::move(scan)),
        header_(header),
        message_bytes_(message_bytes),
        keys_max_(single_message ? kKeysMax : kFirstKeysMax) {}

  std::optional<Output> Step(const View& view, Budget& budget) override {
    bool full = false;
    const bool finished = scan_->Step(view, budget, [&](const Record& record) {
      full = keys_ == keys_max_ || records_.size() >= kMessageBytesMax;
      if (full) return false;
      record.AppendField(records_, kKvsField);
      ++keys_;
      return true;
    });
    if (!scan_->status().ok()) return Output::Error(scan_->status());
    if (!finished && !full) return std::nullopt;

    std::string header;
    if (finished) {
      header_.AppendTo(header);
      AppendCount(records_, scan_->more(), scan_->count());
    } else {
      Resize();
    }
    Output output{.kind = finished ? ipc::Result::kResponse : ipc::Result::kMessage,
                  .last = finished};
    wire::AppendPrefix(output.bytes, kRangeResponseField, header.size() + records_.size());
    output.bytes.append(header).append(records_);
    std::string().swap(records_);
    keys_ = 0;
    return output;
  }

  size_t HeldBytes() const override { return records_.size() + scan_->sort_bytes(); }

 private:
  static constexpr uint32_t kRangeResponseField = 1;
  static constexpr int64_t kFirstKeysMax = 10;
  static constexpr int64_t kKeysMax = int64_t{1} << 40;
  // A message ends here whatever its number of keys.
  static constexpr size_t kMessageBytesMax = 8 << 20;

  void Resize() {
    // etcd measures a whole RangeResponse, not just the records.
    std::string rest;
    Header{.revision = header_.revision}.AppendTo(rest);
    AppendCount(rest, true, keys_ + 1);
    const size_t size = records_.size() + rest.size();
    if (size < message_bytes_ / 2) keys_max_ = std::min(keys_max_ * 2, kKeysMax);
    if (size > message_bytes_ * 2) keys_max_ = std::max<int64_t>(keys_max_ / 2, 1);
  }

  const std::unique_ptr<RangeScan> scan_;
  const Header header_;
  const size_t message_bytes_;
  int64_t keys_max_;
  int64_t keys_ = 0;
  std::string records_;
};

}  // namespace

void Header::AppendTo(std::string& out) const {
  wire::AppendPrefix(out, kHeaderField, 0);
  const size_t start = out.size();
  wire::AppendNumber(out, 1, cluster_id);
  wire::AppendNumber(out, 2, member_id);
  wire::AppendNumber(out, 3, revision);
  wire::AppendNumber(out, 4, term);
  out[start - 1] = static_cast<char>(out.size() - start);  // At most 44, so one byte.
}

void Response::Clear() {
  bytes_.clear();
  if (bytes_.capacity() > kBytesKept) bytes_.shrink_to_fit();
  gaps_.clear();
}

size_t Response::Open(uint32_t field) {
  wire::AppendVarint(bytes_, field << 3 | 2);
  gaps_.push_back({.offset = bytes_.size()});
  return gaps_.size() - 1;
}

void Response::Close(size_t opened) {
  Gap& gap = gaps_[opened];
  if (opened + 1 < gaps_.size()) {
    gap.end_offset = bytes_.size();
    gap.end_gap = gaps_.size();
    return;
  }
  std::string length;
  wire::AppendVarint(length, bytes_.size() - gap.offset);
  bytes_.insert(gap.offset, length);
  gaps_.pop_back();
}

void Response::AddScan(std::unique_ptr<RangeScan> scan, uint32_t field, bool with_count) {
  gaps_.push_back(
      {.offset = bytes_.size(), .scan = std::move(scan), .field = field, .with_count = with_count});
}

std::unique_ptr<ReadJob> Response::TakeJob(const Header& header, bool took_effect) {
  return std::make_unique<ResponseJob>(header, bytes_, std::exchange(gaps_, {}), took_effect);
}

std::unique_ptr<ReadJob> NewRangeStreamJob(std::unique_ptr<RangeScan> scan, const Header& header,
                                           size_t message_bytes, bool single_message) {
  return std::make_unique<RangeStreamJob>(std::move(scan), header, message_bytes, single_message);
}

}  // namespace bulkhead::applier
