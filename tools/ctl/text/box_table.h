#pragma once

#include <string>
#include <vector>

namespace bulkhead::ctl {

// What `-w table` prints in etcd's tools: headings centred, and cells to the right. Each row has a
// cell for each heading.
std::string BoxTable(const std::vector<std::string>& headings,
                     const std::vector<std::vector<std::string>>& rows);

}  // namespace bulkhead::ctl
