#pragma once

#include <boost/intrusive/list.hpp>

namespace bulkhead::net {

// Intrusive lists: they allocate nothing, and an item leaves its lists when it is destroyed. An
// item derives from one Link for each list that it can be in.
template <typename Tag>
using Link =
    boost::intrusive::list_base_hook<boost::intrusive::tag<Tag>,
                                     boost::intrusive::link_mode<boost::intrusive::auto_unlink>>;

template <typename T, typename Tag>
class List : public boost::intrusive::list<T, boost::intrusive::base_hook<Link<Tag>>,
                                           boost::intrusive::constant_time_size<false>> {
 public:
  // Appends the item, unless it is already in a list with this tag.
  void Add(T& item) {
    if (!static_cast<Link<Tag>&>(item).is_linked()) this->push_back(item);
  }

  // Removes and returns the first item. Null if the list is empty.
  T* Take() {
    if (this->empty()) return nullptr;
    T* first = &this->front();
    this->pop_front();
    return first;
  }
};

}  // namespace bulkhead::net
