// fedpress health

#include "cli/commands.h"
#include "core/errors.h"
#include "server/monitor/monitor.h"

namespace fedpress::cli {

Status Run(const HealthArguments& arguments) {
  ASSIGN_OR_RETURN(const Address monitor, Address::Parse(arguments.monitor));
  return Monitor::Probe(monitor, arguments.ready);
}

}  // namespace fedpress::cli
