// Adam on the CPU, with moments in 8 bits.
//
// One loop decodes and advances the moments, and a second moves the parameters and codes the
// moments again. Each takes two blocks, so that the waits for their windows overlap.
#include "jobs/adam_8bit.h"

#include "cpu/adam.h"
#include "cpu/adam_vectors.h"
#include "cpu/tile.h"
#include "jobs/kernels.h"

namespace catfast::CATFAST_TARGET {
namespace {

using One = Vectors<float, 1>;
using Four = Vectors<float, 4>;

constexpr int kRunBlocks = 2, kRun = kRunBlocks * kCodeBlock;

// One step's dither for each place in a block.
struct Dithers {
  Dither dither{0};
  alignas(64) float first[kCodeBlock];
  alignas(64) uint32_t second[kCodeBlock];

  void prepare(uint32_t step) {
    if (step == dither.step) return;
    const Dither own = dither = {step};
    CATFAST_HOT_LOOP
    for (int i = 0; i < kCodeBlock; ++i) first[i] = own.first(i), second[i] = own.second(i);
  }
};

template <class T>
CATFAST_INLINE void prefetch_ahead(const T* place) {
  // As a number, since the address may lie past the end.
  __builtin_prefetch(reinterpret_cast<void*>(uintptr_t(place) + 1024 * sizeof(T)));
}

__attribute__((noinline, cold)) Reach<float> without_overflows(float* firsts, float* seconds,
                                                               float* roots, int count) {
  Reach<float> reach = Reach<float>::of(0, 0);
  for (int i = 0; i < count; ++i) {
    roots[i] += 0 * firsts[i];  // so that the parameter still learns of an infinity or a NaN
    forget_overflow(firsts[i], seconds[i]);
    reach = reach + Reach<float>::of(firsts[i], seconds[i]);
  }
  return reach;
}

// `count` is a multiple of four vectors, and at most kRun. Returns the gradients' square sum.
template <bool kL2>
__attribute__((noinline)) float update_run(const AdamStep<float>& given, const Dithers& dithers,
                                           const Codes& from, float* params, const float* grads,
                                           int count) {
  const AdamStep<float> step = given;
  const Codes codes = from;
  alignas(64) float firsts[kRun], seconds[kRun], roots[kRun];
  Reach<One> lanes[kRunBlocks];
  const auto each_block = [count](const auto& action) CATFAST_INLINE_LAMBDA {
    for (int block = 0, begin = 0; begin < count; ++block, begin += kCodeBlock) {
      action(block, begin, at_most(begin + kCodeBlock, count));
    }
  };

  One squares = 0;
  each_block([&](int block, int begin, int end) CATFAST_INLINE_LAMBDA {
    const Windows windows = codes.windows(block);
    Reach<One> reach = Reach<One>::of(0, 0);
    for (int i = begin; i < end; i += One::kSize) {
      const One::Place<true> at{i};
      const One grad = at.load(grads);
      One first, second;
      windows.decode(load_integers<1>(codes.firsts + i), load_integers<1>(codes.seconds + i), first,
                     second);
      step.advance<kL2>(at.load(params), grad, first, second);
      at.store(first, firsts);
      at.store(second, seconds);
      // Here, so that the divider works during both loops.
      at.store(square_root(second), roots);
      reach = reach + Reach<One>::of(first, second);
      squares = squares + grad * grad;
      prefetch_ahead(grads + i);
    }
    lanes[block] = reach;
  });

  each_block([&](int block, int begin, int end) CATFAST_INLINE_LAMBDA {
    Reach<float> reach = over_lanes(lanes[block]);
    if (reach.top >= kOverflowBits) {
      reach = without_overflows(firsts + begin, seconds + begin, roots + begin, end - begin);
    }
    codes.set(block, Windows::around(reach));
  });

  each_block([&](int block, int begin, int end) CATFAST_INLINE_LAMBDA {
    const Windows windows = codes.windows(block);
    for (int i = begin; i < end; i += Four::kSize) {
      const Four::Place<true> at{i}, place{i - begin};
      const Four first = at.load(firsts);
      at.store(step.moved(at.load(params), first, at.load(roots)), params);
      Four::With<int32_t> first_codes, second_codes;
      windows.encode(first, at.load(seconds), place.load(dithers.first),
                     Four::With<uint32_t>::Place<true>{place.index}.load(dithers.second),
                     first_codes, second_codes);
      store_codes(first_codes, codes.firsts + i);
      store_codes(second_codes, codes.seconds + i);
      prefetch_ahead(codes.firsts + i);
      prefetch_ahead(codes.seconds + i);
      for (int line = 0; line < Four::kSize; line += 16) prefetch_ahead(params + i + line);
    }
  });
  return squares.sum();
}

class Updater {
 public:
  double operator()(const AdamJob& job, const AdamTensor& tensor, int64_t begin, int length) {
    step_ = &steps_.get(job, tensor);
    dithers_.prepare(*tensor.step);
    const auto update = tensor.dtype == Dtype::kFloat32    ? &Updater::update<float>
                        : tensor.dtype == Dtype::kBFloat16 ? &Updater::update<BFloat16>
                                                           : &Updater::update<Float16>;
    const int whole = length % Four::kSize ? length / kCodeBlock * kCodeBlock : length;
    double squares = 0;
    for (int done = 0; done < whole; done += kRun) {
      squares += (this->*update)(tensor, begin + done, at_most(whole - done, kRun));
    }
    return whole < length ? squares + (this->*update)(tensor, begin + whole, length - whole)
                          : squares;
  }

 private:
  template <class Stored>
  float update(const AdamTensor& tensor, int64_t begin, int count) {
    auto* params = static_cast<Stored*>(tensor.param) + begin;
    const auto* grads = static_cast<const Stored*>(tensor.grad) + begin;
    const Codes codes = Codes::from(tensor, begin);
    if constexpr (std::is_same_v<Stored, float>) {
      if (count % Four::kSize == 0) return run(codes, params, grads, count);
    }
    alignas(64) float exact[kRun], wide[kRun];
    convert_run(exact, params, count);
    convert_run(wide, grads, count);
    const float squares = (count % Four::kSize ? run_padded(codes, exact, wide, count)
                                               : run(codes, exact, wide, count));
    if constexpr (sizeof(Stored) == 2) {
      const Dither dither = dithers_.dither;
      CATFAST_HOT_LOOP
      for (int i = 0; i < count; ++i)
        exact[i] = dither.rounded<Stored>(exact[i], uint32_t(begin) + i);
    }
    convert_run(params, exact, count);
    return squares;
  }

  float run(const Codes& codes, float* params, const float* grads, int count) const {
    const auto loops = step_->l2 == 0 ? update_run<false> : update_run<true>;
    return loops(*step_, dithers_, codes, params, grads, count);
  }

  // For a tensor's last block. `params` and `grads` have room for zeros after it.
  float run_padded(const Codes& codes, float* params, float* grads, int count) const {
    int8_t firsts[kCodeBlock];
    uint8_t seconds[kCodeBlock];
    pad(firsts, codes.firsts, count);
    pad(seconds, codes.seconds, count);
    memset(params + count, 0, Four::kSize * sizeof(float));
    memset(grads + count, 0, Four::kSize * sizeof(float));
    const float squares = run({codes.first_windows, codes.second_windows, firsts, seconds}, params,
                              grads, ceil_div(count, Four::kSize) * Four::kSize);
    memcpy(codes.firsts, firsts, count);
    memcpy(codes.seconds, seconds, count);
    return squares;
  }

  StepCache<float> steps_;
  const AdamStep<float>* step_;
  Dithers dithers_;
};

}  // namespace

void adam_8bit(const Adam8bitJob& job, Context& context) { take_step<Updater>(job, context); }

}  // namespace catfast::CATFAST_TARGET
