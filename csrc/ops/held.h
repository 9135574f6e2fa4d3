// Lists of tensors that stay here from call to call, so that torch need not box them each time.
#pragma once

#include <memory>

#include "ops/view.h"

namespace catfast {

// What a key is the address of. Each of catfast's libraries holds lists of its own.
struct Held {
  TensorList list;
  void (*forget)(int64_t key);
};

// Call it once, with a key from `hold`. It is no operator because the garbage collector calls it,
// perhaps while torch traces another program.
inline void release_held(int64_t key) { reinterpret_cast<const Held*>(key)->forget(key); }

// The list that the `hold` operator returned this key for.
std::shared_ptr<const TensorList> held_list(int64_t key);

}  // namespace catfast
