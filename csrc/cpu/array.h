// A thread's own working memory.
#pragma once

#include <new>

#include "cpu/tile.h"

namespace catfast::CATFAST_TARGET {

template <class T>
class Array {
 public:
  explicit Array(int64_t size)
      : size_(size), data_(static_cast<T*>(operator new(size * sizeof(T), kAlignment))) {}
  Array(const Array&) = delete;
  ~Array() { operator delete(data_, kAlignment); }
  operator T*() const { return data_; }

  // The stored values as T: in place if they are T already, otherwise in this array.
  template <class Stored>
  const T* read(const Stored* from) {
    if constexpr (std::is_same_v<Stored, T>) return from;
    convert_run(data_, from, size_);
    return data_;
  }

  // Where to put values before calling `commit` with the same address, which may be null.
  template <class Stored>
  T* place(Stored* to) {
    if constexpr (std::is_same_v<Stored, T>) return to ? to : data_;
    return data_;
  }

  template <class Stored>
  void commit(Stored* to) {
    if (!std::is_same_v<Stored, T> && to) convert_run(to, data_, size_);
  }

 private:
  static constexpr std::align_val_t kAlignment{64};
  const int64_t size_;
  T* const data_;
};

}  // namespace catfast::CATFAST_TARGET
