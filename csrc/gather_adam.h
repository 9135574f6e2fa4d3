// Walks an optimizer's groups and state. In Python that takes longer than updating small tensors.
#pragma once

#include <pybind11/pybind11.h>

#include <algorithm>

#include "jobs/adam.h"

namespace catfast {

// Returns what ops/adam.cpp takes: the parameters that have a gradient, those gradients, their
// state and the groups' numbers. Then whether any group clips, and whether any lr or beta is
// something else than a float. Raises KeyError where state is missing.
inline pybind11::tuple gather_adam(const pybind11::object& groups, pybind11::handle states) {
  namespace py = pybind11;
  const auto name = [](const char* text) { return py::handle(PyUnicode_InternFromString(text)); };
  static const py::handle kParams = name("params"), kAmsgrad = name("amsgrad"),
                          kGrad = name("grad"), kPeak = name("max_exp_avg_sq"),
                          kResidual = name("residual"),
                          kAlways[] = {name("step"), name("exp_avg"), name("exp_avg_sq")},
                          kLr = name("lr"), kBetas = name("betas"), kEps = name("eps"),
                          kDecay = name("weight_decay"), kLimit = name("max_grad_norm"),
                          kDecoupled = name("decoupled_weight_decay"), kMaximize = name("maximize"),
                          kBits = name("state_bits"), kNoLimit = PyFloat_FromDouble(HUGE_VAL);
  const auto get = [](py::handle dict, py::handle key) -> py::object {
    if (PySequence_Contains(dict.ptr(), key.ptr()) == 1) return dict[key];
    return py::none();
  };

  // Hashing a tensor runs Python code, but the state is nearly always in the parameters' order.
  Py_ssize_t position = 0;
  const auto state_of = [&](py::handle param) -> py::object {
    PyObject *key, *value;
    Py_ssize_t next = position;
    if (!PyDict_Next(states.ptr(), &next, &key, &value) || key != param.ptr()) return states[param];
    position = next;
    return py::reinterpret_borrow<py::object>(value);
  };

  py::list params, grads, tensors, rows;
  bool clips = false, needs_resolving = false;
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
      if (const auto residual = get(state, kResidual); !residual.is_none())
        tensors.append(residual);
    }
    rows.append(params.size() - before);
    const py::tuple betas = py::object(group[kBetas]);
    for (const py::object& number :
         {py::object(group[kLr]), py::object(betas[0]), py::object(betas[1])}) {
      rows.append(number);
      needs_resolving |= !PyFloat_Check(number.ptr());
    }
    const py::object limit = get(group, kLimit), bits = get(group, kBits);
    clips |= !limit.is_none();
    rows.append(group[kEps]);
    rows.append(group[kDecay]);
    rows.append(limit.is_none() ? kNoLimit : py::handle(limit));
    rows.append(group[kDecoupled]);
    rows.append(group[kMaximize]);
    const bool coded = !bits.is_none() && bits.equal(py::int_(8));
    rows.append(int(coded ? kCodedMoments : amsgrad ? kAmsgradMoments : kPlainMoments));
  }
  return py::make_tuple(params, grads, tensors, rows, clips, needs_resolving);
}

// Whether each item of `known` is the same object as that of `items` in its place.
inline bool starts_with_same(const pybind11::list& items, const pybind11::list& known) {
  PyObject** const first = PySequence_Fast_ITEMS(known.ptr());
  return known.size() <= items.size() &&
         std::equal(first, first + known.size(), PySequence_Fast_ITEMS(items.ptr()));
}

}  // namespace catfast
