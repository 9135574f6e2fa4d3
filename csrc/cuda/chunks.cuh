// Spreads a list of tensors of any sizes over the blocks of one launch.
#pragma once

#include "cuda/pack.cuh"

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

// Shares a chunk among the block's threads: whole(i) for each pack of N elements that starts at
// i, and single(i) for the elements left over. `packed` says that the tensor is aligned.
template <int N, class Whole, class Single>
__device__ __forceinline__ void walk_chunk(int64_t chunk_in_tensor, int64_t size, bool packed,
                                           const Whole& whole, const Single& single) {
  const int64_t begin = chunk_in_tensor * kChunk;
  const int length = int(at_most(size - begin, int64_t(kChunk)));
  const int packed_length = packed ? length / N * N : 0;
  for (int i = threadIdx.x * N; i < packed_length; i += kThreads * N) whole(begin + i);
  for (int i = packed_length + threadIdx.x; i < length; i += kThreads) single(begin + i);
}

}  // namespace catfast::CATFAST_TARGET
