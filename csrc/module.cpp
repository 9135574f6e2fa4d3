// The Python module. Importing it registers the operators; it also offers facts about the build
// and the choice of instruction set.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "backends/cpu.h"
#include "build_facts.h"
#include "ops/pages.h"

PYBIND11_MODULE(catfast_native, module) {
  module.def("supported_isas", catfast::supported_isas);
  module.def("current_isa", catfast::current_isa);
  module.def("set_isa", catfast::set_isa);
  module.def("prefer_huge_pages", catfast::prefer_huge_pages);
  module.attr("version") = CATFAST_VERSION;
  module.attr("compiler") = CATFAST_COMPILER;
  module.attr("torch_headers") = CATFAST_TORCH_HEADERS;
  module.attr("cuda_version") = CATFAST_CUDA_VERSION;
  module.attr("cuda_archs") = CATFAST_CUDA_ARCHS;
  module.attr("why_no_cuda") = CATFAST_WHY_NO_CUDA;
}
