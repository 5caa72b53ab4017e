// fedpress health

#include <httplib.h>

#include "cli/commands.h"
#include "core/address.h"
#include "core/errors.h"
#include "core/text.h"

namespace fedpress::cli {

Status Run(const HealthArguments& arguments) {
  ASSIGN_OR_RETURN(Address address, Address::Parse(arguments.monitor));
  if (address.IsWildcard()) address.host = "127.0.0.1";  // "::" takes IPv4 too, and may lack IPv6.
  httplib::Client client(address.host, address.port);
  client.set_connection_timeout(3);
  const httplib::Result answer = client.Get(arguments.ready ? "/readyz" : "/healthz");
  if (!answer) return Unavailable("no server answers on {}", address.ToString());
  if (answer->status == 200) return {};
  return Unavailable("the server on {} says {}", address.ToString(), Quoted(Trimmed(answer->body)));
}

}  // namespace fedpress::cli
