#include "ops/registry.h"

namespace catfast {

TorchLibraryHandle implement_operators(const char* dispatch_key, Serves which) {
  TorchLibraryHandle library;
  TORCH_ERROR_CODE_CHECK(
      aoti_torch_library_init_impl("catfast", dispatch_key, __FILE__, __LINE__, &library));
  for (const Operator& op : operators()) {
    if (op.serves != which) continue;
    const std::string name = op.schema.substr(0, op.schema.find('('));
    TORCH_ERROR_CODE_CHECK(torch_library_impl(library, name.c_str(), op.boxed, TORCH_ABI_VERSION));
  }
  return library;
}

std::vector<Operator> operators() {
  std::vector<Operator> all;
  for (const auto& file :
       {adam_operators(), augment_operators(), bce_operators(), conv_blocks_operators(),
        conv_pool_operators(), held_operators(), linear_bce_operators(), many_labels_operators(),
        pool_norm_operators(), sparse_adam_operators(), square_sum_operators()}) {
    all.insert(all.end(), file.begin(), file.end());
  }
  return all;
}

}  // namespace catfast
