#include <support/buffer.hpp>

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <new>

namespace hostattn::test {

Buffer::Buffer(std::size_t size, Guard guard) {
  map(size, guard);
  poison();
}

Buffer Buffer::sparse(std::size_t size) {
  Buffer buffer;
  buffer.map(size, Guard::after);
  return buffer;
}

void Buffer::poison() const { std::memset(data(), kPoison, size_); }

bool Buffer::untouched() const {
  return std::all_of(data(), data() + size_, [](unsigned char byte) { return byte == kPoison; });
}

void Buffer::map(std::size_t size, Guard guard) {
  const auto page = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  const std::size_t usable = (size + page - 1) / page * page;
  const std::size_t mapped = usable + 2 * page;
  void* mapping = mmap(nullptr, mapped, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (mapping == MAP_FAILED) throw std::bad_alloc();

  unsigned char* first = static_cast<unsigned char*>(mapping) + page;
  data_.reset(guard == Guard::before ? first : first + usable - size,
              [mapping, mapped](unsigned char*) { munmap(mapping, mapped); });
  size_ = size;
  if (usable > 0 && mprotect(first, usable, PROT_READ | PROT_WRITE) != 0) throw std::bad_alloc();
}

}  // namespace hostattn::test
