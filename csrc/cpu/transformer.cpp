#include "cpu/transformer.h"

#include <algorithm>

#include "common/beam.h"

namespace pys2s::cpu {
namespace {

void embed_row(const Embed& op, int row, int position) {
  const float *token = row_of<float>(op.tokens, row),
              *place = row_of<float>(op.positions, position);
  const float share = op.tokens.index[row] == op.unplaced_token ? 0 : 1;
  std::transform(token, token + op.out.columns, place, row_of<float>(op.out, row),
                 [scale = op.scale, share](float x, float y) { return scale * x + share * y; });
}

// Runs a MultiHead for one sentence at a time. Each thread has its own, for the scratch space.
class SentenceAttention {
 public:
  void set_op(const MultiHead& op, const Kernels& kernels) {
    op_ = &op;
    kernels_ = &kernels;
  }

  // Stores the keys and values of a sentence's source tokens at `place`.
  void store_source(const Sentence& sentence, char* place) {
    const int64_t pair_bytes = op_->stored->pair_bytes;
    for (int t = 0; t < sentence.source_length; ++t)
      store_token(sentence.source_offset + t, place + t * pair_bytes,
                  sentence.source_length * pair_bytes);
  }

  void attend_in_encoder(const Sentence& sentence, int first_head, int last_head) {
    char* place = grow_to(source_, sentence.source_length * op_->stored->token_bytes);
    store_source(sentence, place);
    HeadAttention head = load_queries(sentence.source_offset, sentence.source_length);
    locate_source(head, sentence, place);
    for (int h = first_head; h < last_head; ++h)
      run(head, h, sentence.source_length * op_->stored->pair_bytes, 0);
  }

  void attend_to_source(int s, int first_head, int last_head) {
    const Search& search = op_->search;
    const Sentence& sentence = search.inputs.sentences[s];
    HeadAttention head = load_queries(search.progress[s].first_row, search.progress[s].live);
    locate_source(head, sentence, op_->stored->source(sentence));
    head.ahead = head.positions;
    if (op_->weights) {
      head.weights =
          op_->weights + attention_offset(search, sentence, search.current.counts->step, 0);
      std::fill_n(head.weights, int64_t{head.rows} * head.length, 0.f);
    }
    for (int h = first_head; h < last_head; ++h)
      run(head, h, sentence.source_length * op_->stored->pair_bytes, 0);
  }

  void attend_to_past(int s) {
    const Search& search = op_->search;
    const KeyValues& stored = *op_->stored;
    const Counts& counts = *search.current.counts;
    const int first_row = search.progress[s].first_row, rows = search.progress[s].live;
    for (int row = first_row; row < first_row + rows; ++row)
      store_token(row, stored.tokens_of(row)[counts.step], stored.pair_bytes);
    const HeadAttention all = load_queries(first_row, rows);
    grow_to(scores_, kHeadScratchRows * padded(counts.step + 1, kPadding));
    // A sentence's hypotheses share most of their tokens, so all take one head before the next.
    for (int h = 0; h < stored.layout.count; ++h) {
      for (int r = 0; r < rows; ++r) {
        HeadAttention head = all;
        head.rows = 1;
        head.queries += r * head.query_stride;
        head.out += r * head.out_stride;
        head.length = counts.step + 1;
        head.positions = head.ahead = stored.tokens_of(first_row + r);
        if (h + 1 == stored.layout.count) {
          // After the last head comes the next sentence's first.
          head.ahead = stored.tokens_of(std::min(first_row + rows + r, counts.rows - 1));
          head.ahead_offset = -stored.token_bytes;
        }
        run(head, h, stored.pair_bytes, counts.step);
      }
    }
  }

 private:
  void store_token(int row, char* place, int64_t head_stride) const {
    const HeadLayout& layout = op_->stored->layout;
    kernels_->store_heads(op_->keys, row, layout, place, head_stride);
    kernels_->store_heads(op_->values, row, layout, place + layout.bytes, head_stride);
  }

  // Stores the queries of some rows, and returns the first head's attention, less its positions.
  HeadAttention load_queries(int first_row, int rows) {
    const HeadLayout& layout = op_->stored->layout;
    const int64_t stride = padded(layout.bytes, 64);
    char* queries = grow_to(queries_, layout.count * rows * stride);
    for (int r = 0; r < rows; ++r)
      kernels_->store_heads(op_->query, first_row + r, layout, queries + r * stride, rows * stride);
    query_head_stride_ = rows * stride;
    HeadAttention head{layout, op_->scale, rows, queries, stride};
    head.out = row_of<float>(op_->out, first_row);
    head.out_stride = op_->out.stride;
    return head;
  }

  void locate_source(HeadAttention& head, const Sentence& sentence, const char* place) {
    head.length = sentence.source_length;
    head.positions = grow_to(positions_, head.length);
    for (int t = 0; t < head.length; ++t) positions_[t] = place + t * op_->stored->pair_bytes;
    grow_to(scores_, kHeadScratchRows * padded(head.length, kPadding));
  }

  // Runs head `h`, given the first head's attention. `position` is that of the first row.
  void run(HeadAttention head, int h, int64_t head_stride, int position) {
    head.queries += h * query_head_stride_;
    head.out += h * head.layout.size;
    head.offset = h * head_stride;
    head.ahead_offset += head.offset + head_stride;
    if (op_->bias.data) head.bias = row_of<float>(op_->bias, h) + op_->bias.columns / 2 - position;
    kernels_->attend_head(head, scores_.data());
  }

  const MultiHead* op_ = nullptr;
  const Kernels* kernels_ = nullptr;
  AlignedVector<char> queries_, source_;
  int64_t query_head_stride_ = 0;
  AlignedVector<float> scores_;
  std::vector<const char*> positions_;
};

}  // namespace

void embed(const Embed& op) {
  const Search& search = op.search;
  if (!op.of_source) {
    for (int row = 0; row < search.current.counts->rows; ++row)
      embed_row(op, row, search.current.counts->step);
    return;
  }
  for (int s = 0; s < search.inputs.header->sentences; ++s) {
    const Sentence& sentence = search.inputs.sentences[s];
    for (int t = 0; t < sentence.source_length; ++t) embed_row(op, sentence.source_offset + t, t);
  }
}

void attend(const MultiHead& op, Context& context) {
  using Kind = MultiHead::Kind;
  const Search& search = op.search;
  const Header& header = *search.inputs.header;
  KeyValues& stored = *op.stored;
  if (op.kind == Kind::memory) stored.reserve_source(header.source_tokens);
  if (op.kind == Kind::decoder) stored.extend_hypotheses(search);

  const bool once_a_batch = op.kind == Kind::encoder || op.kind == Kind::memory;
  const int sentences = once_a_batch ? header.sentences : search.current.counts->sentences;
  // Threads share the sentences, or a lone sentence's heads where each has an output of its own.
  const bool by_head =
      sentences == 1 && (op.kind == Kind::encoder || (op.kind == Kind::cross && !op.weights));
  const int heads = stored.layout.count, items = by_head ? heads : sentences;
  const int64_t length = header.source_tokens / header.sentences;
  const int64_t rows = op.kind == Kind::encoder ? length : search.beam_size;
  const int64_t cost = 4 * rows * length * stored.layout.size * (by_head ? 1 : heads);
  parallel_for(context.pool, items, cost, [&](int first, int last) {
    thread_local SentenceAttention attention;
    attention.set_op(op, context.kernels);
    const int first_head = by_head ? first : 0, last_head = by_head ? last : heads;
    for (int slot = by_head ? 0 : first; slot < (by_head ? 1 : last); ++slot) {
      const int s = once_a_batch ? slot : search.current.live_sentences[slot];
      const Sentence& sentence = search.inputs.sentences[s];
      switch (op.kind) {
        case Kind::encoder:
          attention.attend_in_encoder(sentence, first_head, last_head);
          break;
        case Kind::memory:
          attention.store_source(sentence, stored.source(sentence));
          break;
        case Kind::cross:
          attention.attend_to_source(s, first_head, last_head);
          break;
        case Kind::decoder:
          attention.attend_to_past(s);
      }
    }
  });
}

}  // namespace pys2s::cpu
