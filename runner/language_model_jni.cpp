// The native half of LanguageModel.java: a Decoder, and ExecuTorch's tokenizer.
//
// Texts cross as the bytes of UTF-8, since JNI's own strings encode emoji in another way.

#include <jni.h>
#include <pytorch/tokenizers/hf_tokenizer.h>

#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include "decoder.h"
#include "loading.h"

namespace {

struct Loaded {
  explicit Loaded(const std::string& file) : module(file, ptebuild::Module::LoadMode::File) {}

  tokenizers::HFTokenizer tokenizer;
  ptebuild::Module module;
  std::optional<ptebuild::Decoder> decoder;
};

Loaded& loaded(jlong handle) {
  return *reinterpret_cast<Loaded*>(handle);
}

// A C++ exception must not unwind into Java.
template <typename Work>
auto guarded(JNIEnv* java, Work work) -> decltype(work()) {
  try {
    return work();
  } catch (const std::exception& error) {
    std::string why = error.what();
    for (char& it : why) it = (it & 0x80) ? '?' : it;  // Android aborts on a broken string
    java->ThrowNew(java->FindClass("java/lang/IllegalStateException"), why.c_str());
    return {};
  }
}

std::string text_of(JNIEnv* java, jbyteArray bytes) {
  std::string text(java->GetArrayLength(bytes), '\0');
  java->GetByteArrayRegion(bytes, 0, text.size(), reinterpret_cast<jbyte*>(text.data()));
  return text;
}

}  // namespace

#define NATIVE(type, name) extern "C" JNIEXPORT type JNICALL Java_ptebuild_LanguageModel_##name

NATIVE(jlong, load)(JNIEnv* java, jclass, jbyteArray file, jbyteArray tokenizer) {
  return guarded(java, [&] {
    auto it = std::make_unique<Loaded>(text_of(java, file));
    if (it->tokenizer.load(text_of(java, tokenizer)) != tokenizers::Error::Ok) {
      throw std::runtime_error("ExecuTorch's tokenizer cannot read the tokenizer's file");
    }
    ptebuild::load_methods(it->module);
    it->decoder.emplace(it->module);
    return reinterpret_cast<jlong>(it.release());
  });
}

NATIVE(void, free)(JNIEnv*, jclass, jlong handle) {
  delete &loaded(handle);
}

NATIVE(jint, contextOf)(JNIEnv*, jclass, jlong handle) {
  return loaded(handle).decoder->context();
}

NATIVE(jintArray, tokensOf)(JNIEnv* java, jclass, jlong handle, jbyteArray text) {
  return guarded(java, [&] {
    const auto encoded = loaded(handle).tokenizer.encode(text_of(java, text), 0, 0);
    if (!encoded.ok()) {
      throw std::runtime_error("the tokenizer cannot encode this text");
    }
    const std::vector<jint> tokens(encoded->begin(), encoded->end());
    const jintArray array = java->NewIntArray(tokens.size());
    if (array) java->SetIntArrayRegion(array, 0, tokens.size(), tokens.data());
    return array;
  });
}

NATIVE(jbyteArray, pieceOf)(JNIEnv* java, jclass, jlong handle, jint token) {
  return guarded(java, [&] {
    // A model may have more rows than its tokenizer has tokens.
    const auto found = loaded(handle).tokenizer.id_to_piece(token);
    const std::string piece = found.ok() ? *found : "";
    const jbyteArray array = java->NewByteArray(piece.size());
    const auto* bytes = reinterpret_cast<const jbyte*>(piece.data());
    if (array) java->SetByteArrayRegion(array, 0, piece.size(), bytes);
    return array;
  });
}

NATIVE(jfloatArray, scoresAfter)(JNIEnv* java, jclass, jlong handle, jintArray given, jint start) {
  return guarded(java, [&] {
    std::vector<jint> tokens(java->GetArrayLength(given));
    java->GetIntArrayRegion(given, 0, tokens.size(), tokens.data());
    const auto scores = loaded(handle).decoder->read({tokens.begin(), tokens.end()}, start);
    const jfloatArray array = java->NewFloatArray(scores.size());
    if (array) java->SetFloatArrayRegion(array, 0, scores.size(), scores.data());
    return array;
  });
}
