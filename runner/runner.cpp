// Gives recorded calls to a .pte file, keeps its answers, and then times the same calls.
//
//   ptebuild_runner FILE.pte CALLS ANSWERS [--share-state]
//
// It prints one measurement a line. toolchain/worker/runners/device.py describes both files.

#include <executorch/extension/module/module.h>
#include <executorch/extension/tensor/tensor.h>
#include <sys/resource.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <cinttypes>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "decoder.h"
#include "loading.h"

namespace {

using executorch::aten::ScalarType;
using executorch::aten::SizesType;
using executorch::extension::Module;
using executorch::runtime::EValue;
using Clock = std::chrono::steady_clock;

enum Status { kBadInput = 2, kDoesNotLoad = 10, kDoesNotRun = 11 };
enum Record : int64_t { kEnd = 0, kReset = 1, kCall = 2, kJudgedCall = 3 };

constexpr int64_t kPlain = 1, kWithAnAppCache = 2;  // the formats
constexpr int64_t kNoToken = -1;
constexpr int64_t kAsBefore = -1;  // in place of a dtype
constexpr size_t kEnoughTimings = 50;
constexpr auto kEnoughTime = std::chrono::seconds(10);

[[noreturn]] void fail(Status status, const std::string& why) {
  std::fprintf(stderr, "%s\n", why.c_str());
  std::_Exit(status);  // a delegate that failed may crash in its destructor
}

int64_t nanoseconds_since(Clock::time_point start) {
  return std::chrono::duration_cast<std::chrono::nanoseconds>(Clock::now() - start).count();
}

class Reader {
 public:
  explicit Reader(const char* path) : stream_(path, std::ios::binary) {
    format_ = number();
    if (format_ != kPlain && format_ != kWithAnAppCache) {
      fail(kBadInput, "this runner is from another release of ptebuild; build it again");
    }
  }

  bool app_holds_the_cache() const { return format_ == kWithAnAppCache; }

  int64_t number() {
    int64_t value;
    read(&value, sizeof value);
    return value;
  }

  std::string bytes() {
    std::string content(number(), '\0');
    read(content.data(), content.size());
    return content;
  }

 private:
  void read(void* into, size_t count) {
    if (!stream_.read(static_cast<char*>(into), count)) {
      fail(kBadInput, "the file of calls is missing or cut off");
    }
  }

  std::ifstream stream_;
  int64_t format_;
};

struct Input {
  ScalarType dtype;
  std::vector<SizesType> sizes;
  std::string content;
};

void read_inputs(Reader& calls, std::vector<Input>& inputs) {
  inputs.resize(calls.number());
  for (Input& input : inputs) {
    const int64_t dtype = calls.number();
    if (dtype == kAsBefore) {
      continue;
    }
    input.dtype = static_cast<ScalarType>(dtype);
    input.sizes.resize(calls.number());
    for (SizesType& size : input.sizes) {
      size = static_cast<SizesType>(calls.number());
    }
    input.content = calls.bytes();
  }
}

// As in [[1,3,224,224],[1]], which is JSON.
std::string shapes_of(const std::vector<Input>& inputs) {
  std::string text;
  for (const Input& input : inputs) {
    text += text.empty() ? "[" : ",[";
    for (size_t axis = 0; axis < input.sizes.size(); ++axis) {
      text += (axis ? "," : "") + std::to_string(input.sizes[axis]);
    }
    text += "]";
  }
  return "[" + text + "]";
}

void write_number(std::ostream& out, int64_t value) {
  out.write(reinterpret_cast<const char*>(&value), sizeof value);
}

void write_answer(std::ostream& out, const std::vector<EValue>& outputs) {
  write_number(out, outputs.size());
  for (const EValue& output : outputs) {
    if (!output.isTensor()) {
      fail(kDoesNotRun, "an output is not a tensor");
    }
    const auto& tensor = output.toTensor();
    write_number(out, static_cast<int64_t>(tensor.scalar_type()));
    write_number(out, tensor.dim());
    for (const auto size : tensor.sizes()) write_number(out, size);
    for (const auto stride : tensor.strides()) write_number(out, stride);
    write_number(out, tensor.nbytes());
    out.write(tensor.const_data_ptr<char>(), tensor.nbytes());
  }
}

class Model {
 public:
  Model(const char* path, bool shares_state, bool app_holds_the_cache)
      : path_(path), shares_state_(shares_state), app_holds_the_cache_(app_holds_the_cache) {}

  void load() try {
    module_.reset();  // first, or QNN would hand the old delegates to the new module
    module_ = std::make_unique<Module>(
        path_, Module::LoadMode::File, nullptr, nullptr, nullptr, shares_state_);
    ptebuild::load_methods(*module_);
    if (app_holds_the_cache_) {
      cache_.emplace(*module_);
    }
    is_fresh_ = true;
  } catch (const std::exception& error) {
    fail(kDoesNotLoad, error.what());
  }

  void reset() {
    if (cache_) {
      cache_->reset();
    } else if (!is_fresh_) {
      load();
    }
  }

  // Takes a copy of the inputs, since a method may change them. Returns the nanoseconds.
  int64_t call(const std::string& method, std::vector<Input> inputs, std::ostream* answers) try {
    std::vector<executorch::extension::TensorPtr> tensors;
    std::vector<EValue> values;
    for (Input& input : inputs) {
      tensors.push_back(
          executorch::extension::from_blob(input.content.data(), input.sizes, input.dtype));
      values.emplace_back(*tensors.back());
    }
    is_fresh_ = false;
    const auto start = Clock::now();
    const std::vector<EValue> outputs = cache_
        ? with_the_cache(method, values)
        : ptebuild::required(module_->execute(method, values), "calling " + method);
    const int64_t taken = nanoseconds_since(start);
    if (answers) {
      write_answer(*answers, outputs);
    }
    return taken;
  } catch (const std::exception& error) {
    fail(kDoesNotRun, error.what());
  }

 private:
  std::vector<EValue> with_the_cache(const std::string& method, const std::vector<EValue>& given) {
    if (!cache_->is_a_step(method)) {
      cache_->encode(method, given);
      return {};
    }
    const auto &chunk = given.at(0).toTensor(), &position = given.at(1).toTensor();
    if (chunk.scalar_type() != ScalarType::Long || position.scalar_type() != ScalarType::Long) {
      fail(kBadInput, "a step's tokens and position have to be int64");
    }
    const int64_t* tokens = chunk.const_data_ptr<int64_t>();
    const size_t count = std::find(tokens, tokens + chunk.numel(), kNoToken) - tokens;
    const auto scores = cache_->step(method, tokens, count, *position.const_data_ptr<int64_t>());
    scores_ = executorch::extension::from_blob(
        scores.data, {1, SizesType(scores.rows), SizesType(scores.vocabulary)});
    return {*scores_};
  }

  const std::string path_;
  const bool shares_state_, app_holds_the_cache_;
  bool is_fresh_ = false;
  std::unique_ptr<Module> module_;
  std::optional<ptebuild::AppCache> cache_;
  executorch::extension::TensorPtr scores_;
};

using Timings = std::map<std::string, std::vector<int64_t>>;  // by method and shapes

void replay(Model& model, const char* path, std::ostream* answers, Timings& timings) {
  Reader calls(path);
  std::map<std::string, std::vector<Input>> last_inputs;
  for (int64_t record = calls.number(); record != kEnd; record = calls.number()) {
    if (record == kReset) {
      model.reset();
      continue;
    }
    const std::string method = calls.bytes();
    std::vector<Input>& inputs = last_inputs[method];
    read_inputs(calls, inputs);
    const int64_t taken = model.call(method, inputs, record == kJudgedCall ? answers : nullptr);
    timings[method + " " + shapes_of(inputs)].push_back(taken);
  }
}

bool are_enough(const Timings& timings) {
  for (const auto& [_, each] : timings) {
    if (each.size() < kEnoughTimings) {
      return false;
    }
  }
  return true;
}

}  // namespace

int main(int argc, char** argv) {
  const bool shares_state = argc == 5 && std::strcmp(argv[4], "--share-state") == 0;
  if (argc != 4 && !shares_state) {
    fail(kBadInput, "usage: ptebuild_runner FILE.pte CALLS ANSWERS [--share-state]");
  }
  Model model(argv[1], shares_state, Reader(argv[2]).app_holds_the_cache());
  auto start = Clock::now();
  model.load();
  const int64_t load_time = nanoseconds_since(start);

  Timings warm_up, timings;
  std::ofstream answers(argv[3], std::ios::binary);
  replay(model, argv[2], &answers, warm_up);
  answers.close();
  if (!answers) {
    fail(kBadInput, std::string("the answers cannot be written: ") + std::strerror(errno));
  }
  start = Clock::now();
  do {
    replay(model, argv[2], nullptr, timings);
  } while (!are_enough(timings) && Clock::now() - start < kEnoughTime);

  rusage usage;
  getrusage(RUSAGE_SELF, &usage);
  // A library may have left a line unfinished.
  std::printf("\nptebuild load_ns %" PRId64 "\n", load_time);
  std::printf("ptebuild peak_kib %ld\n", usage.ru_maxrss);
  for (const auto& [call, each] : timings) {
    std::printf("ptebuild call_ns %s", call.c_str());
    for (const int64_t taken : each) std::printf(" %" PRId64, taken);
    std::printf("\n");
  }
  return 0;
}
