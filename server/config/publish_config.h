#ifndef FEDPRESS_SERVER_CONFIG_PUBLISH_CONFIG_H_
#define FEDPRESS_SERVER_CONFIG_PUBLISH_CONFIG_H_

namespace fedpress {

class TomlReader;
struct JobConfig;

// The job file's [publish] table.
struct PublishConfig {
  // [job], [evaluation] and [privacy] have been read.
  static PublishConfig Read(TomlReader& table, const JobConfig& job);
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_CONFIG_PUBLISH_CONFIG_H_
