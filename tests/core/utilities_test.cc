#include <sys/resource.h>

#include <atomic>
#include <future>

#include "core/address.h"
#include "core/errors.h"
#include "core/hash.h"
#include "core/report.h"
#include "core/text.h"
#include "core/thread_pool.h"
#include "tests/support/support.h"

namespace fedpress {
namespace {

TEST(Quoted, KeepsOutsideTextFromSteeringATerminal) {
  EXPECT_EQ(Quoted("größe"), "\"größe\"");
  EXPECT_EQ(Quoted("a\nb\x1b[2J"), R"("a\nb\x1b[2J")");
  EXPECT_EQ(Quoted("a\xff"), R"("a\xff")");
  EXPECT_LT(Quoted(std::string(100000, 'x')).size(), 400);
}

TEST(ClientName, IsAnyPrintableText) {
  for (const char* name : {"site-a", "Klinik Zürich", "医院", "../a"})
    EXPECT_OK(CheckClientName(name));
  for (const char* name : {"", " a", "a\n", "a\"b", "\xc3", "a\xe2\x82", "\xc3(", "a\u0085"}) {
    EXPECT_FAILS(CheckClientName(name), "client name") << Quoted(name);
  }
  EXPECT_FAILS(CheckClientName(std::string(65, 'a')), "64 bytes");
}

TEST(Utf8, IsAsTheStandardDefinesIt) {
  for (const char* text : {"", "a\x7f", "\xc2\x80", "\xed\x9f\xbf", "\xf4\x8f\xbf\xbf"})
    EXPECT_EQ(FindInvalidUtf8(text), std::string_view::npos) << Quoted(text);
  for (const std::string text : {"\x80", "\xc1\xbf", "\xe0\x9f\xbf", "\xed\xa0\x80", "\xe2\x82",
                                 "\xf0\x8f\xbf\xbf", "\xf4\x90\x80\x80", "\xfc!", "\xc3("}) {
    EXPECT_EQ(FindInvalidUtf8("é" + text), 2) << Quoted(text);
  }
  EXPECT_FAILS(CheckAttributes({{"city", "Z\xfcrich"}}), "must be UTF-8");
}

TEST(RandomId, NeedsNoDescriptor) {
  rlimit limit{};
  ASSERT_EQ(::getrlimit(RLIMIT_NOFILE, &limit), 0);
  const rlimit none{0, limit.rlim_max};
  ASSERT_EQ(::setrlimit(RLIMIT_NOFILE, &none), 0);
  EXPECT_NO_THROW(EXPECT_NE(RandomId(), RandomId()));
  ASSERT_EQ(::setrlimit(RLIMIT_NOFILE, &limit), 0);
}

TEST(ParseDuration, ReadsWhatPeopleType) {
  for (const char* text : {"90m", "90 m", "1.5h", "1h30m", "1h 30 min", "5400s", " 90 Minutes "}) {
    EXPECT_EQ(ParseDuration(text)->count(), 5'400'000) << text;
  }
  EXPECT_EQ(ParseDuration("250ms")->count(), 250);
  for (const char* text : {"", "90", "m", "-1s", "1,5h", "1h30", "nan s", "inf s", "3 weeks"}) {
    EXPECT_FAILS(ParseDuration(text), Quoted(text));
  }
}

TEST(HumanBytes, KeepsThreeDigits) {
  EXPECT_EQ(HumanBytes(999), "999 B");
  EXPECT_EQ(HumanBytes(999'999), "1 MB");
  EXPECT_EQ(HumanBytes(46'800'000), "46.8 MB");
}

TEST(Address, NeedsAHostAndAPort) {
  for (const char* text : {"localhost:1", "127.0.0.1:0", "[::1]:65535"}) {
    EXPECT_EQ(Address::Parse(text)->ToString(), text);
  }
  for (const char* text : {"", "7878", ":7878", "a", "a:", "a:65536", "::1:80", "http://a:1"}) {
    EXPECT_FAILS(Address::Parse(text), "host and port") << text;
  }
}

TEST(ThreadPool, RunsEachIndexOnceAndReportsTheFirstFailure) {
  for (const size_t threads : {0, 1, 4}) {
    ThreadPool pool(threads);
    std::vector<int> runs(1000);
    EXPECT_OK(pool.ParallelFor(runs.size(), [&](size_t i) { return ++runs[i], Status(); }));
    EXPECT_THAT(runs, testing::Each(1));
    const auto fail = [](size_t i) { return i >= 500 ? Internal("at {}", i) : Status(); };
    EXPECT_FAILS(pool.ParallelFor(1000, fail), "at 500");
  }
}

TEST(ThreadPool, TurnsALackOfMemoryOnAnyThreadIntoAFailure) {
  ThreadPool pool(4);
  EXPECT_FAILS(pool.ParallelFor(100, [](size_t) -> Status { throw std::bad_alloc(); }),
               "out of memory");
}

TEST(ThreadPool, DoesNotBlameTheSystemForOtherExceptions) {
  ThreadPool pool(1);
  const auto faulty = [](size_t) -> Status { throw std::out_of_range("no such key"); };
  EXPECT_EQ(pool.ParallelFor(2, faulty).code(), StatusCode::kInternal);
}

TEST(ThreadPool, AllowsALoopInsideAJob) {
  std::promise<int> total;
  ThreadPool pool(1);
  pool.Post([&] {
    std::atomic<int> runs = 0;
    EXPECT_OK(pool.ParallelFor(10, [&](size_t) { return ++runs, Status(); }));
    total.set_value(runs);
  });
  EXPECT_EQ(total.get_future().get(), 10);
}

TEST(DraftFile, LeavesNothingUnlessPublished) {
  const TempDir dir;
  EXPECT_OK(DraftFile::Create(dir / "dropped"));
  EXPECT_OK(WriteFile(dir / "kept", "text"));
  EXPECT_THAT(*ListDirectory(dir.path()), testing::ElementsAre(dir / "kept"));
  EXPECT_FAILS(WriteFile(dir.path(), "text"), "not a regular file");
}

}  // namespace
}  // namespace fedpress
