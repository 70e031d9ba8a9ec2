// Loads a .pte file in the way in which ptebuild has judged it.

#pragma once

#include <executorch/extension/module/module.h>
#include <executorch/runtime/backend/interface.h>
#include <executorch/runtime/backend/options.h>

#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <mutex>
#include <set>
#include <stdexcept>
#include <string>
#include <utility>

#if __has_include(<executorch/extension/threadpool/threadpool.h>)
#include <executorch/extension/threadpool/threadpool.h>
#else
// ExecuTorch's wheels export these, but leave out the header.
namespace executorch::extension::threadpool {
struct ThreadPool {
  bool _unsafe_reset_threadpool(uint32_t threads);
};
ThreadPool* get_threadpool();
}  // namespace executorch::extension::threadpool
#endif

namespace ptebuild {

using executorch::extension::Module;

inline void require(executorch::runtime::Error error, const std::string& what) {
  if (error != executorch::runtime::Error::Ok) {
    char code[16];
    std::snprintf(code, sizeof code, "0x%x", static_cast<unsigned>(error));
    throw std::runtime_error(what + " failed with ExecuTorch's error " + code);
  }
}

template <typename T>
T required(executorch::runtime::Result<T> result, const std::string& what) {
  require(result.error(), what);
  return std::move(*result);
}

inline std::set<std::string> methods_of(Module& module) {
  const auto names = required(module.method_names(), "loading the file");
  return {names.begin(), names.end()};
}

// ExecuTorch's Android library has it on, and it changes which packed weights a layer gets.
inline void turn_on_the_weight_cache() {
  executorch::runtime::BackendOptions<1> options;
  const std::string what = "turning on XNNPACK's weight cache";
  require(options.set_option("weight_cache_enabled", true), what);
  require(executorch::runtime::set_option("XnnpackBackend", options.view()), what);
}

// Java's Module takes half of the cores, since the slow ones would hold up the others. It is done
// once, because a file that is already loaded goes on using the threads that it was given.
inline void use_the_threads_of_an_app() {
  static std::once_flag once;
  std::call_once(once, [] {
    const long half = std::max(1L, sysconf(_SC_NPROCESSORS_CONF) / 2);
    if (auto* pool = executorch::extension::threadpool::get_threadpool()) {
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
      pool->_unsafe_reset_threadpool(half);
#pragma GCC diagnostic pop
    }
  });
}

// Every method is loaded before any is called, since loading one sets its initial state.
inline void load_methods(Module& module) {
  use_the_threads_of_an_app();
  if (executorch::runtime::get_backend_class("XnnpackBackend")) {
    turn_on_the_weight_cache();
  }
  for (const std::string& name : methods_of(module)) {
    require(module.load_method(name), "loading " + name);
  }
}

}  // namespace ptebuild
