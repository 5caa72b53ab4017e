#include <set>
#include <string>

#include "client/session/private_update.h"
#include "core/crypto.h"
#include "tests/support/support.h"

namespace fedpress {
namespace {

ManifestEntry EntryOf(const std::string& name, Role role = Role::kTrainable,
                      DType dtype = DType::kF32, int64_t size = 3) {
  return {{name, *TensorType::Of(dtype, {size}), role},
          Shared(NoCompression()),
          Shared(NoCompression())};
}

// Or clients of two releases could not share a round.
TEST(BoundTerms, NeverChangeTheirForm) {
  v1::Privacy privacy;
  privacy.set_fewest_in_sum(7);
  privacy.set_clip_norm(2);
  privacy.set_votes(true);
  privacy.set_version(9);
  EXPECT_EQ(
      internal::BoundTerms(
          privacy, {EntryOf("base", Role::kFrozen), EntryOf("mean", Role::kBuffer), EntryOf("w")}),
      Sha256("7 4611686018427387904 0 0 1 0 9\n4 mean buffer F32 12\n1 w trainable F32 12\n"));
}

TEST(BoundTerms, DependOnEveryPrivacyTermAndOnWhatIsSummed) {
  using Field = google::protobuf::FieldDescriptor;
  std::set<std::string> seen = {internal::BoundTerms({}, {})};
  for (int i = 0; i < v1::Privacy::descriptor()->field_count(); ++i) {
    const Field* field = v1::Privacy::descriptor()->field(i);
    const google::protobuf::Reflection& setter = *v1::Privacy::GetReflection();
    v1::Privacy privacy;
    if (field->cpp_type() == Field::CPPTYPE_BOOL) setter.SetBool(&privacy, field, true);
    if (field->cpp_type() == Field::CPPTYPE_DOUBLE) setter.SetDouble(&privacy, field, 1);
    if (field->cpp_type() == Field::CPPTYPE_UINT32) setter.SetUInt32(&privacy, field, 1);
    if (field->cpp_type() == Field::CPPTYPE_UINT64) setter.SetUInt64(&privacy, field, 1);
    EXPECT_TRUE(seen.insert(internal::BoundTerms(privacy, {})).second) << field->name();
  }
  for (const Manifest& manifest : {Manifest{EntryOf("a")},
                                   {EntryOf("b")},
                                   {EntryOf("a"), EntryOf("b")},
                                   {EntryOf("b"), EntryOf("a")},
                                   {EntryOf("a", Role::kBuffer)},
                                   {EntryOf("a", Role::kBuffer, DType::kI32)},
                                   {EntryOf("a", Role::kTrainable, DType::kF32, 4)}})
    EXPECT_TRUE(seen.insert(internal::BoundTerms({}, manifest)).second);
}

}  // namespace
}  // namespace fedpress
