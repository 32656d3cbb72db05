// Errors are values: nothing in the library throws, aborts or prints. A Status holds its own text, so making one
// never allocates.
#pragma once

#include <hostattn/detail/base/config.hpp>

#include <cstddef>

/// Returns from the calling function if `expression`, a Status, is a failure.
#define HOSTATTN_TRY(expression)                                            \
  do {                                                                      \
    if (::hostattn::Status tried = (expression); !tried.ok()) return tried; \
  } while (false)

namespace hostattn {

/// The values match the C interface's.
enum class StatusCode { ok = 0, invalid_argument = 1, unsupported = 2, out_of_memory = 3 };

class [[nodiscard]] Status {
 public:
  /// Success.
  HOSTATTN_INLINE Status() { message_[0] = '\0'; }

  /// Copies `message`, cut to 383 characters.
  HOSTATTN_INLINE Status(StatusCode code, const char* message) : code_(code) {
    std::size_t length = 0;
    for (; length + 1 < sizeof message_ && message[length] != '\0'; ++length) message_[length] = message[length];
    message_[length] = '\0';
  }

  [[nodiscard]] HOSTATTN_INLINE bool ok() const { return code_ == StatusCode::ok; }
  [[nodiscard]] HOSTATTN_INLINE StatusCode code() const { return code_; }

  /// The argument, the value found and the rule it breaks. Empty on success.
  [[nodiscard]] HOSTATTN_INLINE const char* message() const { return message_; }

 private:
  StatusCode code_ = StatusCode::ok;
  char message_[384];
};

/// A value, which means something only if `status.ok()`.
template <class T>
struct [[nodiscard]] Result {
  Status status;
  T value;
};

}  // namespace hostattn
