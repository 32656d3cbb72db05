// Which back end runs, and which could.
#pragma once

#include <hostattn/detail/base/config.hpp>
#include <hostattn/detail/run/dispatch.hpp>
#include <hostattn/options.hpp>
#include <hostattn/status.hpp>

namespace hostattn {
inline namespace HOSTATTN_ABI_NAMESPACE {

/// The best back end that this build, processor and process can use, capped by the environment variable HOSTATTN_ISA.
inline Isa best_isa() { return detail::best_isa_of(detail::automatic_features()); }

/// Such as "avx2". These are the names that HOSTATTN_ISA takes.
inline const char* isa_name(Isa isa = best_isa()) { return detail::isa_name(isa); }

/// Whether Options::isa may name it.
inline bool isa_available(Isa isa) {
  return detail::is_known(isa) && detail::has_all(detail::usable_features(), detail::info_of(isa).needs);
}

/// Asks Linux to let this process use AMX. The permission is for the whole process and for good, and makes signal
/// frames larger, so the library never asks by itself. It uses AMX whenever the process has the permission.
inline Status request_amx() { return detail::request_amx(); }

}  // namespace HOSTATTN_ABI_NAMESPACE
}  // namespace hostattn
