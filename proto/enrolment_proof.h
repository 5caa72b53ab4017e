#ifndef FEDPRESS_PROTO_ENROLMENT_PROOF_H_
#define FEDPRESS_PROTO_ENROLMENT_PROOF_H_

#include <string>

#include "proto/enrolment.pb.h"

namespace fedpress {

// What a device signs, to prove that it holds its key. There is no challenge in it, since whoever
// repeats a request gets only a certificate for a key that it does not have.
struct EnrolmentStatements {
  explicit EnrolmentStatements(const v1::EnrolRequest& request) {
    const std::string grounds = request.invitation() + request.id_token() + request.certificate();
    first = "fedpress enrolment\n" + grounds;
    second = "fedpress enrolment again\n" + grounds;
  }

  std::string first;
  std::string second;
};

}  // namespace fedpress

#endif  // FEDPRESS_PROTO_ENROLMENT_PROOF_H_
