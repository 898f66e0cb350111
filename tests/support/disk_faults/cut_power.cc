// cut_power: power_cut.h for tests that are not written in C++. See README.md.

#include <iostream>
#include <string>

#include "tests/support/disk_faults/power_cut.h"

int main(int argc, char** argv) {
  if (argc == 3) {
    bulkhead::disk_faults::StartRecord(argv[1], argv[2]);
  } else if (argc == 4) {
    bulkhead::disk_faults::ApplyPowerCut(argv[1], argv[2], std::stoull(argv[3]));
  } else {
    std::cerr << "usage: cut_power FAULTS_DIRECTORY RECORDED_DIRECTORY [SEED]\n";
    return 2;
  }
  return 0;
}
