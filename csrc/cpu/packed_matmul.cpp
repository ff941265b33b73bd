#include "cpu/packed_matmul.h"

#include <algorithm>
#include <cmath>

namespace pys2s::cpu {
namespace {

// A helper's share must take longer than handing it over.
constexpr int64_t kLeastBytesPerPart = 48 << 10;

// A row falls back to a more precise format if the estimated error of its result is above these.
// Gates and softmaxes take int16's results, so for a usual model its limit is absolute.
constexpr float kLargestInt16Error = 1e-3f;

void add_row(RowBlock& block, const void* input, float scale, float* output) {
  block.inputs[block.rows] = input;
  block.scales[block.rows] = scale;
  block.outputs[block.rows++] = output;
}

// The int16s from one quantized row to the next: an odd number of cache lines, so that a tile's
// rows do not evict each other.
int64_t quantized_stride(const PackedWeights& weights) {
  return padded(weights.inputs(), kRotation) + 32;
}

// Multiplies the block by `count` panels from `first` on, with which its outputs begin.
void multiply_block(RowBlock& block, const PackedWeights& weights, int first, int count,
                    ThreadPool* pool) {
  block.step_bytes = 4;
  block.adds = false;
  block.input_stride = quantized_stride(weights) * sizeof(int16_t);
  const int64_t bytes = pool ? weights.bytes() * count / weights.panel_count() : 0;
  const int parts = pool ? std::min<int64_t>({pool->size(), count, bytes / kLeastBytesPerPart}) : 1;
  if (parts < 2) return weights.multiply(block, first, first, first + count);
  pool->split(parts, [&](int part) {
    weights.multiply(block, first, first + count * part / parts,
                     first + count * (part + 1) / parts);
  });
}

Matrix with_index(Matrix matrix, const int* index) {
  matrix.index = index;
  return matrix;
}

// The rows of a block that its weights' format rounds too far.
class FallbackRows {
 public:
  FallbackRows(const Matrix& out, const Matrix& input) : out_(out), input_(input) {}

  int size() const { return size_; }

  void add(int row) {
    inputs_[size_] = input_.index ? input_.index[row] : row;
    outputs_[size_++] = out_.index ? out_.index[row] : row;
  }

  void multiply_by_fallback(const PackedWeights& weights, Context& context) const {
    if (!size_) return;
    multiply(with_index(out_, outputs_), with_index(input_, inputs_), weights.fallback(), size_,
             context);
  }

 private:
  const Matrix &out_, &input_;
  int size_ = 0;
  int inputs_[RowBlock::kCapacity], outputs_[RowBlock::kCapacity];
};

float largest_error(const PackedWeights& weights, const Context& context) {
  if (weights.format() == Format::int8) return kLargestScreeningError;
  return kLargestInt16Error / context.error_magnification;
}

float root_mean_square(const float* row, int size, const Kernels& kernels) {
  return std::sqrt(kernels.dot(row, row, size) / size);
}

void count_rows(const PackedWeights& weights, int rows, int fallbacks, RowCounts& counts) {
  if (!weights.has_fallback()) return;
  const bool screened = weights.format() == Format::int8;
  (screened ? counts.screened : counts.int16) += rows;
  (screened ? counts.screening_fallbacks : counts.int16_fallbacks) += fallbacks;
}

}  // namespace

void multiply(const Matrix& out, const Matrix& input, const PackedWeights& weights, int rows,
              Context& context, float* errors) {
  const size_t stride = quantized_stride(weights);
  int16_t* integers = grow_to(context.quantized, stride * RowBlock::kCapacity);
  const float limit = largest_error(weights, context);
  // An error that is judged beside the size of the result can be judged only afterwards.
  const bool judged_after = weights.has_fallback() && weights.relative_error();
  const bool judged_before = weights.has_fallback() && !weights.relative_error();
  for (int first = 0, last; first < rows; first = last) {
    last = first + block_rows(rows - first, weights);
    RowBlock block;
    block.rows = 0;
    FallbackRows fallback(out, input);
    float block_errors[RowBlock::kCapacity];
    for (int r = first; r < last; ++r) {
      const float* row = row_of<float>(input, r);
      if (weights.format() == Format::float32) {
        add_row(block, row, 1, row_of<float>(out, r));
        continue;
      }
      int16_t* place = integers + block.rows * stride;
      const Quantized quantized = weights.quantize(row, place);
      const float error = block_errors[r - first] = weights.error(quantized);
      if (judged_before && !(error <= limit)) {
        fallback.add(r);
        continue;
      }
      if (errors && weights.format() == Format::int8) errors[r] = error;
      add_row(block, place, quantized.scale, row_of<float>(out, r));
    }
    if (block.rows) multiply_block(block, weights, 0, weights.panel_count(), context.pool);
    for (int r = first; judged_after && r < last; ++r) {
      const float size = root_mean_square(row_of<float>(out, r), out.columns, context.kernels);
      // A row of zeros, as a first state may be, is exact whatever the estimate says.
      if (!(block_errors[r - first] <= limit * size + 1e-15f)) fallback.add(r);
    }
    count_rows(weights, last - first, fallback.size(), context.counts);
    fallback.multiply_by_fallback(weights, context);
  }
}

int block_rows(int left, const PackedWeights& weights) {
  const int blocks = padded(left, RowBlock::kCapacity) / RowBlock::kCapacity;
  return std::min(left, padded((left + blocks - 1) / blocks, weights.row_unit()));
}

void PreparedRows::load(const Matrix& input, int rows, const PackedWeights& weights) {
  weights_ = &weights;
  input_ = input;
  if (weights.format() == Format::float32) return;
  const size_t stride = quantized_stride(weights);
  int16_t* integers = grow_to(integers_, stride * (rows + RowBlock::kCapacity));
  rows_.resize(rows);
  for (int r = 0; r < rows; ++r)
    rows_[r] = weights.quantize(row_of<float>(input, r), integers + r * stride);
}

float PreparedRows::error(int row) const {
  return weights_->format() == Format::float32 ? 0 : weights_->error(rows_[row]);
}

void PreparedRows::multiply(const Matrix& out, int first_row, int rows, int first_panel,
                            ThreadPool* pool) const {
  RowBlock block;
  block.rows = 0;
  for (int row = first_row; row < first_row + rows; ++row) {
    float* output = row_of<float>(out, row - first_row);
    if (weights_->format() == Format::float32) {
      add_row(block, row_of<float>(input_, row), 1, output);
    } else {
      add_row(block, &integers_[row * quantized_stride(*weights_)], rows_[row].scale, output);
    }
  }
  multiply_block(block, *weights_, first_panel, out.columns / weights_->kernels().panel, pool);
}

void multiply(const PackedMatmul& op, Context& context) {
  const int rows = *op.count * op.repeats, *ids = op.input.index;
  if (!ids || op.out.index || !rows) return multiply(op.out, op.input, *op.weights, rows, context);
  auto& [row_of_id, distinct_ids, distinct_rows] = context.repeats;
  grow_to(row_of_id, *std::max_element(ids, ids + rows) + 1);
  distinct_ids.clear();
  distinct_rows.clear();
  for (int r = 0; r < rows; ++r) row_of_id[ids[r]] = r;
  for (int r = 0; r < rows; ++r) {
    if (row_of_id[ids[r]] != r) continue;
    distinct_ids.push_back(ids[r]);
    distinct_rows.push_back(r);
  }
  Matrix out = op.out, input = op.input;
  out.index = distinct_rows.data();
  input.index = distinct_ids.data();
  multiply(out, input, *op.weights, distinct_ids.size(), context);
  for (int r = 0; r < rows; ++r) {
    if (const int done = row_of_id[ids[r]]; done != r)
      std::copy_n(row_of<float>(op.out, done), op.out.columns, row_of<float>(op.out, r));
  }
}

}  // namespace pys2s::cpu
