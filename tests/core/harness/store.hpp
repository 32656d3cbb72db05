// A batch of sequences of unequal lengths, held in any of the ways that the library reads. Whatever is not one of
// their tokens stays NaN, and page-table entries that are not in use are wild.
#pragma once

#include <hostattn/kv_cache.hpp>
#include <support/reference.hpp>
#include <support/tensor.hpp>

#include <cstdint>
#include <iosfwd>
#include <vector>

namespace hostattn::test {

enum class Holder { tensor, list, paged };

struct StoreKind {
  DType dtype = DType::f32;
  Layout layout = Layout::bnsd;
  Holder holder = Holder::tensor;
  std::int64_t page_size = 16;
  Guard guard = Guard::after;
};

std::ostream& operator<<(std::ostream& stream, const StoreKind& kind);

struct StoreShape {
  std::vector<std::int32_t> lengths;
  std::int64_t heads = 1;
  std::int64_t channels = 64;
  std::int64_t padding = 0;        ///< Spare tokens after the longest sequence, or after each one of a list.
  std::int64_t shared_tokens = 0;  ///< The pages that hold only these first tokens serve every sequence.
};

class Store {
 public:
  Store(const StoreKind& kind, StoreShape shape);

  [[nodiscard]] MutableCache cache() const;

  /// The whole tensor, or the pages.
  [[nodiscard]] const Tensor& tensor() const { return tensors_.front(); }
  [[nodiscard]] std::vector<OutputView>& entries() { return entries_; }
  [[nodiscard]] std::vector<std::int32_t>& page_table() { return page_table_; }

  /// Here `At::batch` is the sequence, and `At::token` counts from its start.
  [[nodiscard]] float get(const At& at) const;
  void fill(const Values& values) const;

  [[nodiscard]] Dense dense(std::int64_t sequence) const;

  /// Every byte, padding too.
  [[nodiscard]] std::vector<unsigned char> bytes() const;

 private:
  void make_pages();
  [[nodiscard]] const Tensor& tensor_of(std::int64_t sequence) const;
  [[nodiscard]] At place_of(const At& at) const;

  StoreKind kind_;
  StoreShape shape_;
  std::vector<Tensor> tensors_;
  std::vector<OutputView> entries_;
  std::vector<std::int32_t> page_table_;
  std::int64_t max_pages_ = 0;
};

}  // namespace hostattn::test
