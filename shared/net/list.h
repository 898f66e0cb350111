#pragma once

#include <boost/intrusive/list.hpp>

namespace bulkhead::net {

// Lists that allocate nothing, and that an object leaves by being destroyed. It derives from one
// Link for each list that it can be in.
template <typename Tag>
using Link =
    boost::intrusive::list_base_hook<boost::intrusive::tag<Tag>,
                                     boost::intrusive::link_mode<boost::intrusive::auto_unlink>>;

template <typename T, typename Tag>
class List : public boost::intrusive::list<T, boost::intrusive::base_hook<Link<Tag>>,
                                           boost::intrusive::constant_time_size<false>> {
 public:
  // Does nothing if it is there already.
  void Add(T& item) {
    if (!static_cast<Link<Tag>&>(item).is_linked()) this->push_back(item);
  }

  // Null when empty.
  T* Take() {
    if (this->empty()) return nullptr;
    T* first = &this->front();
    this->pop_front();
    return first;
  }
};

}  // namespace bulkhead::net
