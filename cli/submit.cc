// fedpress submit

#include "cli/admin_connection.h"
#include "core/crypto.h"
#include "core/errors.h"
#include "core/model_file.h"
#include "core/text_file.h"
#include "core/toml_reader.h"
#include "server/admin/parcels.h"
#include "server/config/job_config.h"

namespace fedpress::cli {
namespace {

// Only the server can check the rest of the file, since its commands and plug-ins are there.
struct JobToSubmit {
  std::string name;
  v1::HostRequest::JobFile file;
  std::vector<std::string> model;  // As the file has them.
  std::string where_model;
};

Result<JobToSubmit> ReadJobToSubmit(const SubmitArguments& arguments) {
  const std::string& path = arguments.job_file;
  ASSIGN_OR_RETURN(std::string text, ReadTextFile(path, "TOML", 1'000'000));
  ASSIGN_OR_RETURN(toml::table document, ParseToml(text, path));
  ASSIGN_OR_RETURN(const std::vector<Override> overrides, arguments.Overrides());
  for (const Override& change : overrides) RETURN_IF_ERROR(Apply(change, document));

  TomlReader table(document["job"].as_table(), path, "job");
  JobToSubmit job{.name = table.Text("name").value_or(DefaultJobName(Path(path).parent_path())),
                  .model = table.TextList("model").value_or(std::vector<std::string>()),
                  .where_model = table.Where("model")};
  if (table.Has("name") && !document["job"]["name"].is_string())
    return InvalidArgument("{}: expected a string", table.Where("name"));
  RETURN_IF_ERROR(Within(CheckJobName(job.name), "{}", table.Where("name")));
  if (job.model.empty())
    return InvalidArgument(R"({}: expected a path, as in model = "model.safetensors")",
                           job.where_model);
  // The text stays as it is if it can, so that messages have the right lines.
  job.file.set_text(overrides.empty() ? std::move(text) : TomlText(document));
  job.file.set_origin(overrides.empty() ? path : path + " with its overrides");
  return job;
}

Result<MappedModel> MapOwnModel(const SubmitArguments& arguments, const JobToSubmit& job) {
  std::vector<Path> paths(job.model.begin(), job.model.end());
  for (Path& path : paths) path = Path(arguments.job_file).parent_path() / path;
  return Within(MapModel(paths), "{}", job.where_model);
}

// The server has the model, so it need not be here any more.
Status Update(const SubmitArguments& arguments, const JobToSubmit& job, AdminConnection& server) {
  v1::HostRequest request;
  *request.mutable_update()->mutable_job_file() = job.file;
  if (const Result<MappedModel> model = MapOwnModel(arguments, job); model.ok()) {
    for (const Mapping& file : model->mappings)
      request.mutable_update()->add_model_sha256(Sha256(AsText(file.bytes)));
  }
  return server.Call(request).status();
}

Status SendModel(AdminConnection& server, uint64_t submission, const std::vector<Mapping>& files) {
  v1::HostRequest request;
  v1::HostRequest::PutPart& put = *request.mutable_put_part();
  put.set_submission(submission);
  for (uint32_t file = 0; file < files.size(); ++file) {
    const std::string_view bytes = AsText(files[file].bytes);
    for (size_t offset = 0; offset < bytes.size(); offset += kPartBytes) {
      put.set_file(file);
      put.set_offset(offset);
      put.set_part(std::string(bytes.substr(offset, kPartBytes)));
      RETURN_IF_ERROR(server.Call(request).status());
    }
  }
  return {};
}

Status Submit(const SubmitArguments& arguments, const JobToSubmit& job, AdminConnection& server) {
  v1::HostRequest request;
  v1::HostRequest::BeginSubmit& begin = *request.mutable_begin_submit();
  *begin.mutable_job_file() = job.file;
  MappedModel model;
  if (arguments.model_on_server) {
    begin.mutable_paths()->Assign(job.model.begin(), job.model.end());
  } else {
    ASSIGN_OR_RETURN(model, MapOwnModel(arguments, job));
  }
  for (const Mapping& file : model.mappings) {
    v1::HostRequest::BeginSubmit::File& announced = *begin.add_files();
    announced.set_bytes(file.bytes.size());
    announced.set_sha256(Sha256(AsText(file.bytes)));
  }
  ASSIGN_OR_RETURN(const v1::HostResponse begun, server.Call(request));
  RETURN_IF_ERROR(SendModel(server, begun.submission(), model.mappings));
  request.mutable_finish_submit()->set_submission(begun.submission());
  return server.Call(request).status();
}

}  // namespace

Status Run(const SubmitArguments& arguments) {
  ASSIGN_OR_RETURN(const JobToSubmit job, ReadJobToSubmit(arguments));
  AdminArguments admin{{.job_file = arguments.credentials}};
  admin.job = job.name;
  ASSIGN_OR_RETURN(AdminConnection server, AdminConnection::Open(admin));
  RETURN_IF_ERROR((arguments.update ? Update : Submit)(arguments, job, server));
  fmt::print("{} job {}.\n", arguments.update ? "Updated" : "Submitted", job.name);
  return {};
}

}  // namespace fedpress::cli
