#include "server/transfer/pieces.h"

#include "compression/frame.h"
#include "core/crypto.h"
#include "tests/support/plain_calls.h"
#include "tests/support/support.h"

namespace fedpress {
namespace {

using namespace std::chrono_literals;

Mapping RunOf(uint32_t tensor, uint32_t chunks, float value) {
  const auto bytes = std::make_shared<std::string>();
  for (uint32_t index = 0; index < chunks; ++index)
    *bytes += PlainRecord(tensor, index, std::vector<float>(kChunkElements, value));
  return {AsBytes(*bytes), bytes};
}

class PiecesTest : public testing::Test {
 protected:
  // The hashes of a download of these runs, of which the first may be frozen.
  std::vector<std::string> Lend(const std::string& client, uint64_t edition, const Mapping& run,
                                const Mapping& frozen = {}) {
    FrameStream frames;
    frames.Add(frozen, /*stands_alone=*/true);
    frames.Add(run);
    const PieceList list = pieces_.Lend(client, edition, frames, start_);
    pieces_.Hash(list, pool_);
    std::vector<std::string> hashes;
    for (const auto& piece : list) hashes.push_back(piece->sha256);
    return hashes;
  }

  const Time start_ = std::chrono::steady_clock::now();
  ThreadPool pool_{1};
  Pieces pieces_{1min};
};

TEST_F(PiecesTest, NamesEachFrameByItsHash) {
  const Mapping run = RunOf(0, 7, 1);
  std::string whole;
  for (const std::string& hash : Lend("a", 1, run)) {
    std::string frame;
    for (const Mapping& part : pieces_.Find(hash)->parts) frame += AsText(part.bytes);
    EXPECT_LE(frame.size(), kMaxFrameBytes);
    EXPECT_EQ(Sha256(frame), hash);
    whole += frame;
  }
  EXPECT_TRUE(whole == AsText(run.bytes));
}

TEST_F(PiecesTest, KeepsAnOldEditionOnlyWhileAClientHasIt) {
  const Mapping old = RunOf(0, 1, 1);
  const std::string hash = Lend("a", 1, old).at(0);
  Lend("b", 1, old);
  const std::string newest = Lend("b", 2, RunOf(0, 1, 2)).at(0);
  EXPECT_NE(pieces_.Find(hash), nullptr);
  pieces_.Return("a");
  pieces_.Return("b");
  EXPECT_EQ(pieces_.Find(hash), nullptr);
  EXPECT_NE(pieces_.Find(newest), nullptr);
}

TEST_F(PiecesTest, EndsALoanOnceNothingOfItIsRead) {
  const std::vector<std::string> old = Lend("a", 1, RunOf(0, 7, 1));
  Lend("b", 2, RunOf(0, 1, 2));
  std::shared_ptr<const DownloadPiece> being_read = pieces_.Find(old.at(0));
  pieces_.Sweep(start_ + 2min);
  EXPECT_NE(pieces_.Find(old.at(2)), nullptr);
  being_read.reset();
  pieces_.Sweep(start_ + 4min);
  EXPECT_EQ(pieces_.Find(old.at(2)), nullptr);
}

TEST_F(PiecesTest, CutsAFrozenTensorAlikeInEveryEditionAndKeepsIt) {
  const Mapping frozen = RunOf(0, 4, 9);
  const std::vector<std::string> first = Lend("a", 1, RunOf(1, 1, 1), frozen);
  const std::vector<std::string> second = Lend("a", 2, RunOf(1, 1, 2), frozen);
  ASSERT_EQ(first.size(), 3);
  EXPECT_THAT(second, testing::ElementsAre(first[0], first[1], testing::Ne(first[2])));
  pieces_.Sweep(start_ + 1h);
  EXPECT_NE(pieces_.Find(first[1]), nullptr);
  EXPECT_EQ(pieces_.Find(second[2]), nullptr);
}

}  // namespace
}  // namespace fedpress
