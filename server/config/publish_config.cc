#include "server/config/publish_config.h"

namespace fedpress {

PublishConfig PublishConfig::Read(TomlReader& /*table*/, const JobConfig& /*job*/) { return {}; }

}  // namespace fedpress
