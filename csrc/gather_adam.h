// Walks an optimizer's groups and state. In Python that takes longer than updating small tensors.
#pragma once

#include <pybind11/pybind11.h>

#include <algorithm>

namespace catfast {

// Returns the parameters that have a gradient, those gradients, their state in the order that
// ops/adam.cpp takes it, and each group's count of them. Raises KeyError where state is missing.
inline pybind11::tuple gather_adam(const pybind11::object& groups, pybind11::handle states) {
  namespace py = pybind11;
  const auto name = [](const char* text) { return py::handle(PyUnicode_InternFromString(text)); };
  static const py::handle kParams = name("params"), kAmsgrad = name("amsgrad"),
                          kGrad = name("grad"), kPeak = name("max_exp_avg_sq"),
                          kResidual = name("residual"),
                          kAlways[] = {name("step"), name("exp_avg"), name("exp_avg_sq")};

  // Hashing a tensor runs Python code, but the state is nearly always in the parameters' order.
  Py_ssize_t position = 0;
  const auto state_of = [&](py::handle param) -> py::object {
    PyObject *key, *value;
    Py_ssize_t next = position;
    if (!PyDict_Next(states.ptr(), &next, &key, &value) || key != param.ptr()) return states[param];
    position = next;
    return py::reinterpret_borrow<py::object>(value);
  };

  py::list params, grads, tensors, counts;
  for (const py::handle group : py::list(groups)) {
    const bool amsgrad = py::bool_(group[kAmsgrad]);
    const size_t before = params.size();
    for (const py::handle param : py::list(group[kParams])) {
      const py::object grad = param.attr(kGrad);
      if (grad.is_none()) continue;
      const py::object state = state_of(param);
      params.append(param);
      grads.append(grad);
      for (const py::handle key : kAlways) tensors.append(state[key]);
      if (amsgrad) tensors.append(state[kPeak]);
      if (PySequence_Contains(state.ptr(), kResidual.ptr()) == 1) tensors.append(state[kResidual]);
    }
    counts.append(params.size() - before);
  }
  return py::make_tuple(params, grads, tensors, counts);
}

// Whether each item of `known` is the same object as that of `items` in its place.
inline bool starts_with_same(const pybind11::list& items, const pybind11::list& known) {
  PyObject** const first = PySequence_Fast_ITEMS(known.ptr());
  return known.size() <= items.size() &&
         std::equal(first, first + known.size(), PySequence_Fast_ITEMS(items.ptr()));
}

}  // namespace catfast
