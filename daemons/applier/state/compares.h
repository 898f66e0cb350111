#pragma once

#include <optional>
#include <vector>

#include "daemons/applier/store/store.h"
#include "daemons/applier/store/view.h"
#include "proto/etcd/kv.pb.h"

namespace bulkhead::applier {

// Decides whether all the compares of one transaction hold.
class Compares {
 public:
  // Decides those on single keys at once, from the store as it is. Those on ranges are left for
  // Step.
  Compares(const etcdserverpb::TxnRequest& request, Store& store, Budget& budget);

  // Nothing while ranges remain to be read.
  std::optional<bool> result() const;
  // Any thread may call it. Every step must see the state that the constructor saw.
  void Step(const View& view, Budget& budget);

 private:
  struct Range {
    etcdserverpb::Compare compare;
    KeyRange unread;
    bool has_key = false;
  };

  // Returns false if the budget ran out first.
  bool Read(Range& range, const View& view, Budget& budget);

  const Position at_;
  bool failed_ = false;
  std::vector<Range> ranges_;
  size_t next_range_ = 0;
};

}  // namespace bulkhead::applier
