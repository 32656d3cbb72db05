// WorkspaceBuffer: a plan lives in its memory, so that memory must stay put unless it has to grow.
#include <hostattn/workspace_buffer.hpp>

#include <gtest/gtest.h>

#include <cstdint>
#include <cstring>
#include <utility>

namespace hostattn::test {
namespace {

TEST(WorkspaceBuffer, GrowsAlignedAndNeverShrinks) {
  WorkspaceBuffer buffer;
  EXPECT_EQ(buffer.workspace().size, 0U);
  for (const std::size_t size : {1U, 100U, 1000000U}) {
    ASSERT_TRUE(buffer.reserve(size).ok());
    const Workspace grown = buffer.workspace();
    EXPECT_EQ(grown.size, size);
    EXPECT_EQ(reinterpret_cast<std::uintptr_t>(grown.data) % kWorkspaceAlignment, 0U);
    std::memset(grown.data, 0, size);
    ASSERT_TRUE(buffer.reserve(size - 1).ok());
    EXPECT_EQ(buffer.workspace().data, grown.data);
    EXPECT_EQ(buffer.workspace().size, size);
  }
}

// It keeps each block that it outgrows, so an engine that asks for a little more at every step must rarely get a new
// one.
TEST(WorkspaceBuffer, MovesOnlyWhenItHasDoubled) {
  WorkspaceBuffer buffer;
  int moves = 0;
  for (std::size_t size = 1024; size <= 16384; size += 64) {
    const void* before = buffer.workspace().data;
    ASSERT_TRUE(buffer.reserve(size).ok());
    moves += buffer.workspace().data != before ? 1 : 0;
  }
  EXPECT_EQ(moves, 5);
}

TEST(WorkspaceBuffer, KeepsItsMemoryThroughFailuresAndMoves) {
  WorkspaceBuffer first;
  ASSERT_TRUE(first.reserve(100).ok());
  const void* data = first.workspace().data;
  EXPECT_EQ(first.reserve(SIZE_MAX).code(), StatusCode::out_of_memory);
  WorkspaceBuffer second(std::move(first));
  WorkspaceBuffer third;
  ASSERT_TRUE(third.reserve(1).ok());
  third = std::move(second);
  EXPECT_EQ(third.workspace().data, data);
  EXPECT_EQ(third.workspace().size, 100U);
}

}  // namespace
}  // namespace hostattn::test
