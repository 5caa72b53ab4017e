#ifndef FEDPRESS_CLIENT_SESSION_FIRST_MODEL_H_
#define FEDPRESS_CLIENT_SESSION_FIRST_MODEL_H_

#include "client/session/held_model.h"
#include "core/file.h"
#include "core/safetensors_format.h"
#include "proto/federation.pb.h"

namespace fedpress::internal {

// Reads the file that the app has shipped with into `bytes`, which the view points into.
Result<ModelView> ReadFirstModel(const Path& file, Buffer& bytes);

// Gives `model` what it lacks of the file that the app has shipped with, as far as the server's
// hashes prove that to be the job's first model. The file is read only if something is lacking.
// A failure says what could not be used, which must then be downloaded.
Status UseFirstModel(const Path& file, const v1::FirstModel& offer, HeldModel& model);

}  // namespace fedpress::internal

#endif  // FEDPRESS_CLIENT_SESSION_FIRST_MODEL_H_
