#include "ops/held.h"

#include <mutex>
#include <unordered_map>

#include "ops/registry.h"

namespace catfast {
namespace {

std::mutex held_mutex;
// Never destroyed: letting go of a tensor needs Python, which is gone by then.
auto& held_lists = *new std::unordered_map<int64_t, std::shared_ptr<const Held>>;

void forget(int64_t key) {
  // The list takes the interpreter lock as it goes, which must not happen under the mutex.
  decltype(held_lists.extract(key)) leaving;
  const std::lock_guard lock(held_mutex);
  leaving = held_lists.extract(key);
}

int64_t hold(TensorList::Handles tensors) {
  const std::shared_ptr<const Held> held(new Held{TensorList(std::move(tensors)), forget});
  const auto key = reinterpret_cast<int64_t>(held.get());
  const std::lock_guard lock(held_mutex);
  held_lists[key] = held;
  return key;
}

}  // namespace

std::shared_ptr<const TensorList> held_list(int64_t key) {
  const std::lock_guard lock(held_mutex);
  const auto found = held_lists.find(key);
  CATFAST_REQUIRE(found != held_lists.end(), "no tensors are held under the key ", key);
  return {found->second, &found->second->list};
}

std::vector<Operator> held_operators() {
  return {{"hold(Tensor[] tensors) -> int", TORCH_BOX(&hold)}};
}

}  // namespace catfast
