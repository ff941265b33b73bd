// pys2s._native: defines the module, and binds batches and their settings.
#include <pybind11/stl.h>

#include "bindings/binder.h"

namespace pys2s::bindings {
namespace {

using namespace pybind11::literals;

Settings make_settings(float length_penalty, int min_length, const std::string& stopping,
                       float repetition_penalty, float coverage_penalty, int no_repeat_ngram_size,
                       float temperature, float top_p, int top_k, float phrase_length_penalty,
                       bool counts_prompt, bool forces_eos) {
  return {length_penalty,
          phrase_length_penalty,
          min_length,
          choose<Stopping>(stopping, {"usual", "early", "never"}),
          repetition_penalty,
          coverage_penalty,
          no_repeat_ngram_size,
          temperature,
          top_p,
          top_k,
          counts_prompt,
          forces_eos};
}

// The sizes of structs and the offsets of their fields, in int32s, for Python to read buffers by.
py::dict layouts() {
#define PYS2S_FIELD(type, field) py::arg(#type "." #field) = offsetof(type, field) / 4
  return py::dict(PYS2S_FIELD(Header, sentences), PYS2S_FIELD(Header, source_tokens),
                  PYS2S_FIELD(Counts, rows), PYS2S_FIELD(Counts, parents),
                  PYS2S_FIELD(Extension, token), PYS2S_FIELD(Extension, beam),
                  PYS2S_FIELD(Extension, log_prob), PYS2S_FIELD(Extension, total),
                  "Extension"_a = sizeof(Extension) / 4);
#undef PYS2S_FIELD
}

void register_batch(py::module_& module) {
  module.attr("INT_LAYOUT") = layouts();
  py::class_<Capacity>(module, "Capacity").def(py::init<int, int, int, int, int64_t, int, int>());
  py::class_<Rules>(module, "Rules")
      .def(py::init<int, int, int, int, std::vector<int>, std::vector<int>, int, int, bool, bool,
                    bool, bool, bool>(),
           "beam_size"_a, "num_hypotheses"_a, "patience"_a, "first_token"_a, "eos"_a, "banned"_a,
           "source_vocabulary"_a, "target_vocabulary"_a, "distinct_parents"_a, "edits"_a = false,
           "phrases"_a = false, "coverage"_a = false, "sampling"_a = false);
  py::class_<Settings>(module, "Settings")
      .def(py::init(&make_settings), "length_penalty"_a = 1, "min_length"_a = 1,
           "stopping"_a = "usual", "repetition_penalty"_a = 1, "coverage_penalty"_a = 0,
           "no_repeat_ngram_size"_a = 0, "temperature"_a = 1, "top_p"_a = 1, "top_k"_a = 0,
           "phrase_length_penalty"_a = 0, "counts_prompt"_a = false, "forces_eos"_a = false);
  py::class_<Batch>(module, "Batch")
      .def(py::init<const Capacity&, const Rules&, const py::function&>())
      .def_property_readonly("beam_size", [](const Batch& batch) { return batch.rules.beam_size; })
      .def_property_readonly("sampling", [](const Batch& batch) { return batch.rules.sampling; })
      .def_property_readonly("source_tokens",
                             [](const Batch& batch) { return batch.capacity.source_tokens; })
      .def("load", &Batch::load, "sources"_a, "limits"_a, "constraints"_a = py::list(),
           "suppressed"_a = py::tuple(),
           "settings"_a = make_settings(1, 1, "usual", 1, 0, 0, 1, 1, 0, 0, false, false))
      .def("results", &Batch::results)
      .def("beams", &Batch::beams)
      .def("attention_offsets", &Batch::attention_offsets);
}

}  // namespace

PYBIND11_MODULE(_native, module) {
  register_exit_handler();
  register_batch(module);
  register_layer_ops(module);
  register_transformer_ops(module);
  register_generic_ops(module);
  register_search_ops(module);
  register_cpu(module);
  register_training(module);
  register_ngram_searches(module);
}

}  // namespace pys2s::bindings
