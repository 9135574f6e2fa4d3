// The Python module. Importing it registers the operators; it also offers facts about the build,
// the choice of instruction set, a reader for pictures on disk, and a walk over Adam's state.
#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "backends/cpu.h"
#include "build_facts.h"
#include "gather_adam.h"
#include "ops/check.h"
#include "ops/held.h"
#include "ops/pages.h"
#include "ops/read_rows.h"

namespace {

template <class T>
using Array = pybind11::array_t<T, pybind11::array::c_style>;

pybind11::tuple read_rows(int descriptor, Array<int64_t> offsets, int64_t size) {
  CATFAST_REQUIRE(size > 0, "a row must have some bytes, got ", size);
  const int64_t count = offsets.size();
  Array<uint8_t> rows({count, size});
  uint8_t* out = rows.mutable_data();
  int error;
  {
    pybind11::gil_scoped_release unlocked;
    error = catfast::read_rows(descriptor, offsets.data(), count, size, out);
  }
  return pybind11::make_tuple(rows, error);
}

}  // namespace

PYBIND11_MODULE(catfast_native, module) {
  module.def("supported_isas", catfast::supported_isas);
  module.def("current_isa", catfast::current_isa);
  module.def("set_isa", catfast::set_isa);
  module.def("prefer_huge_pages", catfast::prefer_huge_pages);
  module.def("read_rows", read_rows);
  module.def("release_held", catfast::release_held);
  module.def("starts_with_same", catfast::starts_with_same);
  module.def("gather_adam", catfast::gather_adam);
  module.attr("version") = CATFAST_VERSION;
  module.attr("compiler") = CATFAST_COMPILER;
  module.attr("torch_headers") = CATFAST_TORCH_HEADERS;
  module.attr("cuda_version") = CATFAST_CUDA_VERSION;
  module.attr("cuda_archs") = CATFAST_CUDA_ARCHS;
  module.attr("why_no_cuda") = CATFAST_WHY_NO_CUDA;
}
