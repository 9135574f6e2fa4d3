// Runs a grid on the host. Two workers take blocks at the same time; within a block each CUDA
// thread is a fiber that runs until a barrier or a shuffle makes it wait.
//
// This file is compiled without sanitizers. It tells them of each switch, and tells
// ThreadSanitizer only of the orderings that CUDA promises, so that it sees any other as a race.
#undef _FORTIFY_SOURCE  // it refuses a longjmp to another stack
#include <cuda_runtime.h>
#include <setjmp.h>
#include <sys/mman.h>
#include <ucontext.h>

#include <mutex>
#include <set>
#include <thread>
#include <vector>

#define CATFAST_OPTIONAL extern "C" __attribute__((weak, visibility("default")))
CATFAST_OPTIONAL void* __tsan_get_current_fiber();
CATFAST_OPTIONAL void* __tsan_create_fiber(unsigned flags);
CATFAST_OPTIONAL void __tsan_switch_to_fiber(void* fiber, unsigned flags);
CATFAST_OPTIONAL void __tsan_acquire(void* address);
CATFAST_OPTIONAL void __tsan_release(void* address);
CATFAST_OPTIONAL void __sanitizer_start_switch_fiber(void** fake_stack, const void* bottom,
                                                     size_t size);
CATFAST_OPTIONAL void __sanitizer_finish_switch_fiber(void* fake_stack, const void** bottom,
                                                      size_t* size);

__thread Index threadIdx, blockIdx, gridDim;

namespace {

constexpr unsigned kWarp = 32, kMostThreads = 1024;
constexpr size_t kStackBytes = 256 << 10;

void acquire(void* address) {
  if (__tsan_acquire) __tsan_acquire(address);
}
void release(void* address) {
  if (__tsan_release) __tsan_release(address);
}

struct Fiber {
  enum State { kReady, kAtBarrier, kAtShuffle, kDone } state;
  ucontext_t context;
  jmp_buf resumption;
  bool has_started;
  const void* stack;
  size_t stack_bytes;
  void* sanitizer_fiber;
  uint32_t value;  // offered to a shuffle, then received from it
  unsigned distance, barriers, reads;

  // Returns when something switches back. `from_stack` learns which stack that came from.
  void switch_to(Fiber& next, Fiber* from_stack = nullptr) {
    constexpr unsigned kWithoutOrdering = 1;
    if (__tsan_switch_to_fiber) __tsan_switch_to_fiber(next.sanitizer_fiber, kWithoutOrdering);
    void* fake_stack = nullptr;
    if (__sanitizer_start_switch_fiber) {
      __sanitizer_start_switch_fiber(&fake_stack, next.stack, next.stack_bytes);
    }
    has_started = true;
    // swapcontext makes a system call each time, but the sanitizers take longjmp for an unwinding.
    if (__tsan_switch_to_fiber || __sanitizer_start_switch_fiber) {
      swapcontext(&context, &next.context);
    } else if (!_setjmp(resumption)) {
      if (next.has_started) _longjmp(next.resumption, 1);
      setcontext(&next.context);
    }
    arrive(fake_stack, from_stack);
  }

  static void arrive(void* fake_stack, Fiber* from) {
    if (!__sanitizer_finish_switch_fiber) return;
    __sanitizer_finish_switch_fiber(fake_stack, from ? &from->stack : nullptr,
                                    from ? &from->stack_bytes : nullptr);
  }
};

// What a launch did. It counts the reads through __ldg of the memory that a test watches.
struct Traffic {
  int64_t blocks, reads, bytes;
  int64_t sectors;  // of 32 bytes: what memory serves, taking each warp's n-th reads together
};

uintptr_t watched_begin, watched_end;

class Worker;
__thread Worker* worker;

class Worker {
 public:
  const char* problem;
  Traffic traffic;

  void run(const cudaLaunchConfig_t& config, unsigned first, void (*body)(const void*),
           const void* state) {
    worker = this;
    problem = nullptr;
    traffic = {};
    body_ = body;
    state_ = state;
    threads_ = config.blockDim.x;
    if (__tsan_get_current_fiber) home_.sanitizer_fiber = __tsan_get_current_fiber();
    gridDim = {config.gridDim.x, config.gridDim.y};
    for (unsigned block = first; block < gridDim.x * gridDim.y && !problem; block += 2) {
      blockIdx = {block % gridDim.x, block / gridDim.x};
      run_block(block % 2);
    }
  }

  void barrier() {
    // Two in turn: a thread that is already at the next barrier must not order this one.
    char* barrier = &barriers_[current_->barriers++ % 2];
    release(barrier);
    wait(Fiber::kAtBarrier);
    acquire(barrier);
  }

  uint32_t shuffle_down(uint32_t value, unsigned distance) {
    current_->value = value;
    current_->distance = distance;
    wait(Fiber::kAtShuffle);
    return current_->value;
  }

  void note_read(uintptr_t address, size_t bytes) {
    ++traffic.reads;
    traffic.bytes += bytes;
    traffic.sectors +=
        sectors_.emplace(threadIdx.x / kWarp, current_->reads++, address / 32).second;
  }

 private:
  static void start() {
    Worker& self = *worker;
    Fiber::arrive(nullptr, &self.home_);
    while (true) {
      acquire(&self.block_start_);
      self.body_(self.state_);
      release(&self.block_end_);
      self.wait(Fiber::kDone);
    }
  }

  void wait(Fiber::State state) {
    current_->state = state;
    current_->switch_to(home_);
  }

  void reset(Fiber& fiber) {
    if (!fiber.stack) {
      fiber.stack_bytes = kStackBytes;
      fiber.stack =
          mmap(nullptr, kStackBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
      if (__tsan_create_fiber) fiber.sanitizer_fiber = __tsan_create_fiber(0);
    }
    if (fiber.state != Fiber::kDone) {  // it is new, or a failed launch left it half-way
      getcontext(&fiber.context);
      fiber.context.uc_stack = {const_cast<void*>(fiber.stack), 0, kStackBytes};
      makecontext(&fiber.context, start, 0);
      fiber.context.uc_stack = {};  // or AddressSanitizer forgets its guards at each switch
      fiber.has_started = false;
    }
    fiber.state = Fiber::kReady;
    fiber.barriers = fiber.reads = 0;
  }

  unsigned count(unsigned begin, unsigned end, Fiber::State state) const {
    unsigned found = 0;
    for (unsigned i = begin; i < end; ++i) found += fibers_[i].state == state;
    return found;
  }

  // Runs a warp as far as it goes without the others, as a GPU may.
  void run_warp(unsigned begin, unsigned end) {
    while (true) {
      for (unsigned i = begin; i < end; ++i) {
        if (fibers_[i].state != Fiber::kReady) continue;
        current_ = &fibers_[i];
        threadIdx = {i, 0};
        home_.switch_to(*current_);
      }
      const unsigned shuffling = count(begin, end, Fiber::kAtShuffle);
      if (shuffling == 0) return;
      if (shuffling != kWarp) {
        problem = "part of a warp missed a shuffle";
        return;
      }
      for (unsigned i = begin; i < end; ++i) {
        const unsigned source = i + fibers_[i].distance;
        if (source < end) fibers_[i].value = fibers_[source].value;
        fibers_[i].state = Fiber::kReady;
      }
    }
  }

  void run_block(bool backwards) {
    for (unsigned i = 0; i < threads_; ++i) reset(fibers_[i]);
    ++traffic.blocks;
    sectors_.clear();
    release(&block_start_);
    const unsigned warps = (threads_ + kWarp - 1) / kWarp;
    while (!problem && count(0, threads_, Fiber::kDone) < threads_) {
      for (unsigned turn = 0; turn < warps; ++turn) {
        const unsigned begin = (backwards ? warps - 1 - turn : turn) * kWarp;
        run_warp(begin, std::min(begin + kWarp, threads_));
      }
      const unsigned waiting = count(0, threads_, Fiber::kAtBarrier);
      if (waiting != 0 && waiting != threads_) problem = "part of a block missed a barrier";
      for (unsigned i = 0; i < waiting; ++i) fibers_[i].state = Fiber::kReady;
    }
    acquire(&block_end_);
  }

  Fiber home_, fibers_[kMostThreads], *current_;
  unsigned threads_;
  std::set<std::tuple<unsigned, unsigned, uintptr_t>> sectors_;
  void (*body_)(const void*);
  const void* state_;
  alignas(8) char block_start_, block_end_, barriers_[2];
};

Worker workers[2];
std::mutex one_launch_at_a_time;
const char* last_problem;
int processors;
std::vector<Traffic> launches;

}  // namespace

void __syncthreads() { worker->barrier(); }

uint32_t __shfl_down_sync(unsigned mask, uint32_t value, unsigned distance) {
  if (mask != 0xffffffff) worker->problem = "only whole warps are emulated";
  return worker->shuffle_down(value, distance);
}

void emulator::note_read(const void* pointer, size_t bytes) {
  const auto address = reinterpret_cast<uintptr_t>(pointer);
  if (address >= watched_begin && address < watched_end) worker->note_read(address, bytes);
}

cudaStream_t emulator::current_stream() { return reinterpret_cast<cudaStream_t>(workers); }

cudaError_t emulator::launch(const cudaLaunchConfig_t& config, void (*body)(const void*),
                             const void* state) {
  const std::lock_guard lock(one_launch_at_a_time);
  const dim3 grid = config.gridDim, block = config.blockDim;
  if (config.stream != current_stream()) {
    last_problem = "a launch is not on the current stream";
  } else if (grid.x == 0 || grid.y == 0 || grid.y > 65535 || block.x == 0 ||
             block.x > kMostThreads) {
    last_problem = "invalid configuration";
  } else {
    // With one block there is no second worker, and the first may as well be this thread.
    const bool several = grid.x * grid.y > 1;
    std::thread second;
    if (several) second = std::thread([&] { workers[1].run(config, 1, body, state); });
    workers[0].run(config, 0, body, state);
    if (several) second.join();
    last_problem = several && workers[1].problem ? workers[1].problem : workers[0].problem;
    const Traffic a = workers[0].traffic, b = several ? workers[1].traffic : Traffic{};
    launches.push_back(
        {a.blocks + b.blocks, a.reads + b.reads, a.bytes + b.bytes, a.sectors + b.sectors});
  }
  return last_problem ? cudaErrorLaunchFailure : cudaSuccess;
}

const char* cudaGetErrorString(cudaError_t) { return last_problem; }

cudaError_t cudaGetDevice(int* device) {
  *device = 0;
  return cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr, int) {
  *value = processors;
  return cudaSuccess;
}

#define CATFAST_EXPORT extern "C" __attribute__((visibility("default")))
CATFAST_EXPORT void set_processors(int count) { processors = count; }
CATFAST_EXPORT int launch_count() { return launches.size(); }
CATFAST_EXPORT Traffic launch_traffic(int index) { return launches.at(index); }
CATFAST_EXPORT void watch(uintptr_t begin, uintptr_t end) {
  watched_begin = begin;
  watched_end = end;
}
