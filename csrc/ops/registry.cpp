#include "ops/registry.h"

namespace catfast {
namespace {

TorchLibraryHandle implement(const char* dispatch_key, bool checks_only) {
  TorchLibraryHandle library;
  TORCH_ERROR_CODE_CHECK(
      aoti_torch_library_init_impl("catfast", dispatch_key, __FILE__, __LINE__, &library));
  for (const Operator& op : operators()) {
    if (op.checks_only != checks_only) continue;
    const std::string name = op.schema.substr(0, op.schema.find('('));
    TORCH_ERROR_CODE_CHECK(torch_library_impl(library, name.c_str(), op.boxed, TORCH_ABI_VERSION));
  }
  return library;
}

}  // namespace

std::vector<Operator> operators() {
  std::vector<Operator> all;
  for (const auto& file : {adam_operators(), bce_operators(), linear_bce_operators(),
                           pool_norm_operators(), square_sum_operators()}) {
    all.insert(all.end(), file.begin(), file.end());
  }
  return all;
}

TorchLibraryHandle implement_operators(const char* dispatch_key) {
  return implement(dispatch_key, false);
}

void implement_checks() { implement("CompositeExplicitAutograd", true); }

}  // namespace catfast
