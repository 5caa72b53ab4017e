// What gRPC and OpenSSL let one set only for a whole process. These are for a program that is a
// server or a relay; the SDK leaves its app's process alone.

#ifndef FEDPRESS_SERVER_TRANSPORT_GRPC_PROCESS_SETTINGS_H_
#define FEDPRESS_SERVER_TRANSPORT_GRPC_PROCESS_SETTINGS_H_

#include <memory>

#include <spdlog/fwd.h>

namespace fedpress {

// Must come before the first use of gRPC, while no other thread reads the environment.
void TuneGrpcForServing();

void SendGrpcMessagesTo(std::shared_ptr<spdlog::logger> log);

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_TRANSPORT_GRPC_PROCESS_SETTINGS_H_
