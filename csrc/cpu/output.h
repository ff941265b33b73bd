// The end of a decoder step on the CPU: the output layer, the ranking and the beam update.
#pragma once

#include "cpu/ensemble_scores.h"
#include "cpu/packed_matmul.h"

namespace pys2s::cpu {

// Computes the logits of one model or of several, and updates the beam. It takes a few sentences at
// a time, so that their logits stay in cache.
struct Output {
  struct Head {
    Matrix features;
    const PackedWeights* weights;
    Matrix exact;  // unpacked weights, for single logits; needed with int8, and for shortlists
    Blend blend;   // its kind and weight, if it is one of several
  };
  Search search;
  std::vector<Head> heads;
};

// Runs the ops that rank extensions, and owns their scratch space.
class OutputStage {
 public:
  void run(const Output& op, Context& context);
  void run(const Select& op, Context& context);
  void run(const TopK& op, Context& context);

 private:
  struct Worker {
    Ranking ranking;
    AlignedVector<float> logits;

    // Gives the ranking a sentence's rows of the caller's logits.
    void load(const Logits& given, int first_row, int rows, const float* totals,
              const Edits& edits);
  };

  // Advances the live sentences from `first` up to `last`, which have `rows` rows in all.
  void advance_by_logits(const Output& op, int first, int last, int rows, Context& context);
  void advance_by_shortlists(const Output& op, Context& context);

  Ranking& ranking_of(const Output& op, int head);
  void set_sources(const Output& op, RowCounts& counts);
  // `logits` has `rows` rows for each head, and the sentence's begin at `offset` among them.
  void set_rows(const Output& op, const SentenceStep& state, float* logits, int rows, int offset);

  // Calls work(worker, sentence) for each sentence, on the whole team if that pays.
  template <class Work>
  void share_sentences(const Logits& logits, const Mask& mask, int sentences, int rows,
                       Context& context, const Work& work);

  std::vector<Worker> workers_{1};
  EnsembleScores ensemble_;
  Shortlists shortlists_;
  std::vector<float> errors_;
  std::vector<Extension> extensions_;
  std::vector<int> counts_;
};

}  // namespace pys2s::cpu
