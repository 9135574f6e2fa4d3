// The list of operators, which the CPU and the CUDA library both register.
#pragma once

#include <torch/csrc/stable/library.h>

#include <string>
#include <vector>

namespace catfast {

enum class Serves {
  kEachBackend,
  kCpu,
  kAnyDevice,  // it only checks arguments, for the plain-PyTorch path
};

struct Operator {
  std::string schema;
  void (*boxed)(StableIValue*, uint64_t, uint64_t);
  Serves serves = Serves::kEachBackend;
};

// A new file of operators is one more function here, and one more name in operators().
std::vector<Operator> adam_operators();
std::vector<Operator> augment_operators();
std::vector<Operator> bce_operators();
std::vector<Operator> conv_blocks_operators();
std::vector<Operator> conv_pool_operators();
std::vector<Operator> held_operators();
std::vector<Operator> linear_bce_operators();
std::vector<Operator> many_labels_operators();
std::vector<Operator> pool_norm_operators();
std::vector<Operator> sparse_adam_operators();
std::vector<Operator> square_sum_operators();

std::vector<Operator> operators();

// The registrations last until the returned library object is deleted.
TorchLibraryHandle implement_operators(const char* dispatch_key,
                                       Serves which = Serves::kEachBackend);

}  // namespace catfast
