// The server's records and spooled updates, and a client's state files.

#include <sys/mman.h>
#include <unistd.h>

#include <fmt/core.h>

#include "client/session/state_file.h"
#include "server/storage/spool.h"
#include "tests/fuzz/fuzz.h"

namespace fedpress {
namespace {

template <typename Record>
void ReadAndWriteAgain(std::string_view text) {
  if (const Result<Record> record = FromJson<Record>(text); record.ok())
    Require(FromJson<Record>(ToJson(*record)).ok());
}

Path InMemoryFile(ByteView contents) {
  static const int descriptor = ::memfd_create("state", 0);
  Require(::ftruncate(descriptor, 0) == 0 &&
          ::pwrite(descriptor, contents.data(), contents.size(), 0) >= 0);
  return fmt::format("/proc/self/fd/{}", descriptor);
}

}  // namespace

void Fuzz(ByteView input) {
  static const CodecRegistry registry;
  const std::string_view text = AsText(input);
  if (text.starts_with('{')) {
    ReadAndWriteAgain<Pointer>(text);
    ReadAndWriteAgain<JobRecord>(text);
    ReadAndWriteAgain<Commit>(text);
    ReadAndWriteAgain<LiveStatus>(text);
    if (const Result<Commit> commit = FromJson<Commit>(text); commit.ok()) {
      TotalExamples(commit->record.participants);
      MeanMetrics(commit->record.participants);
    }
  }
  const Path path = InMemoryFile(input);
  if (const auto update = SpooledUpdate::Open(path); update.ok())
    std::ignore = update->Verify(registry);
  std::ignore = internal::ReadStateFile(path, [](internal::StateReader& reader) {
    for (reader.Number(); reader.has_more();) reader.Text();
    return Status();
  });
}

std::vector<std::string> Seeds() {
  std::vector<std::string> seeds;
  for (const char* folder : {"state", "client"}) {
    for (const auto& entry :
         std::filesystem::recursive_directory_iterator(Path(SAMPLE_FOLDER) / folder)) {
      if (entry.is_regular_file()) seeds.push_back(*ReadFile(entry, 1 << 20));
    }
  }
  return seeds;
}

}  // namespace fedpress
