// Spreads a list of tensors of any sizes over the blocks of one launch.
#pragma once

#include "cuda/launch.cuh"

namespace catfast::CATFAST_TARGET {

// A block works on one chunk at a time. Chunks are numbered through all the tensors.
constexpr int64_t kChunk = 4096;

// A list travels in the launch's own arguments. That needs no copy from host memory, which a CUDA
// graph could not replay safely.
template <class Item, int kBytes>
struct Batch {
  static constexpr int kCapacity = kBytes / sizeof(Item);
  int count;
  Item items[kCapacity];
};

// The whole array is sent, so a short list has a short one. Arguments may exceed 4 KiB since CUDA
// 12.1, but CUDA 12 has crashed on those in graphs; like torch, we rely on them from 13 only.
template <class Item>
using ShortBatch = Batch<Item, 3584>;
template <class Item>
using LongBatch = Batch<Item, CUDART_VERSION >= 13000 ? 32000 : 3584>;

// Calls send(batch, index of its first item) until all the items are sent.
template <class Item, class Send>
void in_batches(const Item* items, int64_t count, const Send& send) {
  const auto send_all = [&](auto batch) {
    for (int64_t first = 0; first < count; first += batch.count) {
      batch.count = int(at_most<int64_t>(count - first, batch.kCapacity));
      memcpy(batch.items, items + first, batch.count * sizeof(Item));
      send(batch, first);
    }
  };
  if (count <= ShortBatch<Item>::kCapacity) return send_all(ShortBatch<Item>{});
  send_all(LongBatch<Item>{});
}

// The last item whose `first_chunk` is at most `chunk`. That passes over empty tensors.
template <class Item>
__device__ __forceinline__ const Item& owner_of(int64_t chunk, const Item* items, int64_t count) {
  int64_t low = 0;
  while (count > 1) {
    const int64_t half = count / 2;
    if (items[low + half].first_chunk <= chunk) low += half;
    count -= half;
  }
  return items[low];
}

struct Chunk {
  int64_t begin;
  int length;

  __device__ __forceinline__ Chunk(int64_t chunk_in_tensor, int64_t size)
      : begin(chunk_in_tensor * kChunk), length(int(at_most(size - begin, int64_t(kChunk)))) {}
};

}  // namespace catfast::CATFAST_TARGET
