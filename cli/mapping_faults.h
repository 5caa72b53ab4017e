#ifndef FEDPRESS_CLI_MAPPING_FAULTS_H_
#define FEDPRESS_CLI_MAPPING_FAULTS_H_

#include <functional>
#include <string>

namespace fedpress::cli {

// Models are read through mappings, and the kernel sends SIGBUS if such a file is cut short or its
// disk fails. From now on that ends the program with status 1, once `report` has the file's name.
void ExplainMappingFaults(std::function<void(const std::string& message)> report);

}  // namespace fedpress::cli

#endif  // FEDPRESS_CLI_MAPPING_FAULTS_H_
