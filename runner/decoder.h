// Gives tokens to a language model or to Whisper. All sizes and types come from the file.
//
// A CPU file keeps its KV cache inside. A QNN file leaves it to the app, which is AppCache here,
// and toolchain/worker/core/app_cache.py in a build.

#pragma once

#include <executorch/extension/tensor/tensor.h>

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <map>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include "loading.h"

namespace ptebuild {

using executorch::aten::ScalarType;
using executorch::aten::SizesType;
using executorch::extension::from_blob;
using executorch::extension::TensorPtr;
using executorch::runtime::EValue;

inline int64_t constant(Module& module, const std::string& name) {
  return required(module.get(name), "reading " + name).toInt();
}

// The scores of the vocabulary after each of some tokens. The next call overwrites them.
struct Scores {
  float* data;
  size_t rows, vocabulary;
};

// A step's inputs are tokens, one or two masks, positions, every layer's keys, every layer's
// values, and all that an encoder has returned. Its outputs are scores, new keys and new values.
class AppCache {
 public:
  explicit AppCache(Module& module) : module_(module) {
    const auto names = methods_of(module);
    for (const std::string& name : names) {
      const auto meta = required(module.method_meta(name), "reading " + name);
      if (meta.num_inputs() == 0) {
        continue;
      }
      Method& method = methods_[name];
      for (size_t n = 0; n < meta.num_inputs(); ++n) {
        method.inputs.emplace_back(required(meta.input_tensor_meta(n), "reading " + name));
      }
      for (size_t n = 0; n < meta.num_outputs(); ++n) {
        const auto info = required(meta.output_tensor_meta(n), "reading " + name);
        Slot& output = method.outputs.emplace_back(info);
        output.bytes.resize(info.nbytes());
        require(module.set_output(name, *output.tensor(), n), "giving memory to " + name);
      }
    }
    window_ = names.count("get_sliding_window") ? constant(module, "get_sliding_window") : 0;
  }

  bool is_a_step(const std::string& name) const {
    return methods_.at(name).inputs[0].dtype == ScalarType::Int;
  }

  void reset() {
    past_.clear();
    source_ = nullptr;
  }

  // What the encoder returns stays here, for the steps that follow.
  void encode(const std::string& name, const std::vector<EValue>& inputs) {
    require(module_.execute(name, inputs).error(), "calling " + name);
    source_ = &methods_.at(name).outputs;
  }

  // Reads `count` tokens that stand at `start`, after those that earlier steps have read.
  Scores step(const std::string& name, const int64_t* tokens, size_t count, size_t start) {
    Method& method = methods_.at(name);
    std::vector<Slot>& inputs = method.inputs;
    const size_t rows = inputs[1].sizes[2], context = inputs[1].sizes[3];
    if (count == 0 || count > rows || rows > context || start > context - rows) {
      throw std::out_of_range("these tokens do not fit " + name + " or the context");
    }
    const size_t masks = inputs[2].sizes.size() == 2 ? 1 : 2, first = masks + 2;
    const size_t growing = method.outputs.size() - 1;
    if (inputs.size() != first + growing + (source_ ? source_->size() : 0)) {
      throw std::logic_error(name + " needs what the encoder returns, so call that first");
    }

    // A short chunk repeats its last token, which keeps the unused rows in the calibrated range.
    inputs[0].fill<int32_t>([&](size_t row) { return tokens[std::min(row, count - 1)]; });
    for (size_t n = 0; n < masks; ++n) {
      fill_mask(inputs[1 + n], start, n && window_ ? window_ : context);
    }
    inputs[first - 1].fill<int32_t>([&](size_t row) { return start + row; });

    std::vector<TensorPtr> tensors;
    for (size_t n = 0; n < first; ++n) {
      tensors.push_back(inputs[n].tensor());
    }
    for (size_t n = 0; n < growing; ++n) {
      const Slot& slot = inputs[first + n];
      if (past_.size() == n) {
        past_.emplace_back(slot, /*axis=*/n < growing / 2 ? 3 : 2);
      }
      past_[n].make_room_for(context - rows);
      tensors.push_back(from_blob(past_[n].bytes.data(), slot.sizes, slot.dtype));
    }
    for (size_t n = 0; source_ && n < source_->size(); ++n) {
      tensors.push_back((*source_)[n].tensor());
    }
    std::vector<EValue> values;
    for (const TensorPtr& tensor : tensors) {
      values.emplace_back(*tensor);
    }
    require(module_.execute(name, values).error(), "calling " + name);

    for (size_t n = 0; n < growing; ++n) {
      past_[n].keep(method.outputs[1 + n], rows, count, start);
    }
    Slot& scores = method.outputs[0];
    if (scores.dtype != ScalarType::Float) {
      throw std::runtime_error("the scores of " + name + " are not floats");
    }
    return {reinterpret_cast<float*>(scores.bytes.data()), count, size_t(scores.sizes.back())};
  }

 private:
  // An input or an output of a method.
  struct Slot {
    explicit Slot(const executorch::runtime::TensorInfo& info)
        : dtype(info.scalar_type()), sizes(info.sizes().begin(), info.sizes().end()) {}

    size_t elements(size_t from_axis, size_t to_axis) const {
      size_t product = 1;
      for (size_t axis = from_axis; axis < to_axis; ++axis) product *= sizes[axis];
      return product;
    }

    template <typename T, typename ByIndex>
    void fill(ByIndex value_at) {
      const size_t count = elements(0, sizes.size());
      bytes.resize(count * sizeof(T));
      T* values = reinterpret_cast<T*>(bytes.data());
      for (size_t index = 0; index < count; ++index) values[index] = T(value_at(index));
    }

    TensorPtr tensor() { return from_blob(bytes.data(), sizes, dtype); }

    ScalarType dtype;
    std::vector<SizesType> sizes;
    std::vector<char> bytes;
  };

  struct Method {
    std::vector<Slot> inputs, outputs;
  };

  // One layer's keys or values: `lines` runs of `room` tokens, each of which has `width` bytes.
  // The methods differ in their room, so the bytes move when another method takes over.
  struct Past {
    Past(const Slot& slot, size_t axis)
        : lines(slot.elements(0, axis)),
          width(slot.elements(axis + 1, 4) * executorch::runtime::elementSize(slot.dtype)) {}

    void make_room_for(size_t tokens) {
      if (tokens != room) {
        std::vector<char> moved(lines * tokens * width);
        copy(bytes.data(), room, moved.data(), tokens, std::min(room, tokens));
        bytes.swap(moved);
        room = tokens;
      }
    }

    void keep(const Slot& fresh, size_t rows, size_t count, size_t start) {
      make_room_for(std::max(room, start + count));
      copy(fresh.bytes.data(), rows, bytes.data() + start * width, room, count);
    }

    void copy(const char* from, size_t its_room, char* to, size_t to_room, size_t count) const {
      for (size_t line = 0; count && line < lines; ++line) {
        std::memcpy(to + line * to_room * width, from + line * its_room * width, count * width);
      }
    }

    size_t lines, width, room = 0;
    std::vector<char> bytes;
  };

  // Its last columns stand for the call's own tokens.
  static void fill_mask(Slot& mask, size_t start, size_t window) {
    const size_t context = mask.sizes[3], past = context - mask.sizes[2];
    const auto is_seen = [=](size_t index) {
      const size_t own = start + index / context, column = index % context;
      const size_t other = column < past ? column : start + column - past;
      return (column < start || column >= past) && other <= own && own - other < window;
    };
    switch (mask.dtype) {
      case ScalarType::Float:
        return mask.fill<float>([&](size_t it) { return is_seen(it) ? 0 : -65535; });
      case ScalarType::UInt16:
        return mask.fill<uint16_t>([&](size_t it) { return is_seen(it) ? UINT16_MAX : 0; });
      case ScalarType::Byte:
        return mask.fill<uint8_t>([&](size_t it) { return is_seen(it) ? UINT8_MAX : 0; });
      default:
        throw std::runtime_error("the file has a mask of an unknown type");
    }
  }

  Module& module_;
  std::map<std::string, Method> methods_;
  size_t window_;
  std::vector<Past> past_;
  std::vector<Slot>* source_ = nullptr;
};

// A language model of either backend, in a module whose methods are loaded.
class Decoder {
 public:
  explicit Decoder(Module& module)
      : module_(module),
        context_(constant(module, "get_max_context_len")),
        chunk_(constant(module, "get_chunk_len")),
        vocabulary_(constant(module, "get_vocab_size")) {
    if (methods_of(module).count("prefill_forward")) {
      cache_.emplace(module);
    }
  }

  size_t context() const { return context_; }

  // Forgets all from `start` on, reads the tokens there, and returns the scores of the next one.
  std::vector<float> read(std::vector<int64_t> tokens, size_t start) {
    if (tokens.empty() || start > known_ || tokens.size() > context_ - start) {
      throw std::out_of_range("the tokens have to follow those before, and to fit the context");
    }
    for (const int64_t token : tokens) {
      if (token < 0 || token >= vocabulary_) {
        throw std::out_of_range("the model has no token " + std::to_string(token));
      }
    }
    if (cache_ && start == 0) {
      cache_->reset();
    }
    Scores scores{};
    for (known_ = start; known_ < start + tokens.size(); known_ += scores.rows) {
      const size_t done = known_ - start;
      scores = step(&tokens[done], std::min(chunk_, tokens.size() - done));
    }
    const float* end = scores.data + scores.rows * scores.vocabulary;
    return {end - scores.vocabulary, end};
  }

 private:
  // Makes the calls that a build has judged, so it may read fewer tokens than it is offered.
  Scores step(int64_t* tokens, size_t count) {
    if (cache_) {
      return count > 1 && known_ + chunk_ <= context_
          ? cache_->step("prefill_forward", tokens, count, known_)
          : cache_->step("kv_forward", tokens, 1, known_);
    }
    int64_t position = known_;
    const TensorPtr read = from_blob(tokens, {1, SizesType(count)}, ScalarType::Long);
    const TensorPtr at = from_blob(&position, {1}, ScalarType::Long);
    const auto outputs = required(module_.forward({*read, *at}), "calling forward");
    const auto& scores = outputs[0].toTensor();
    return {scores.mutable_data_ptr<float>(), count, size_t(scores.size(2))};
  }

  Module& module_;
  const size_t context_, chunk_;
  const int64_t vocabulary_;
  size_t known_ = 0;
  std::optional<AppCache> cache_;
};

}  // namespace ptebuild
