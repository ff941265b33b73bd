// Parses ARPA files, and scores words with back-off.
#include "ngrams/ngrams.h"

#include <locale.h>
#include <stdlib.h>
#ifdef __APPLE__
#include <xlocale.h>
#endif

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <stdexcept>

namespace pys2s {
namespace {

constexpr float kLn10 = 2.302585093f;
constexpr float kLeastLog10 = -99;    // in place of minus infinity
constexpr float kUnknownLog10 = -10;  // for a file without <unk>
constexpr int kNoSuffixYet = -1;
constexpr int kHighestOrder = 16;

// Splits a line at spaces and tabs.
void split(std::string_view line, std::vector<std::string_view>& fields) {
  fields.clear();
  for (size_t end = 0, start; (start = line.find_first_not_of(" \t", end)) != line.npos;) {
    end = std::min(line.find_first_of(" \t", start), line.size());
    fields.push_back(line.substr(start, end - start));
  }
}

// Parses a base-10 logarithm, and returns it as a natural one.
float natural_log(std::string_view text) {
  // Plain strtof would follow the locale's decimal mark.
  static const locale_t plain = newlocale(LC_ALL_MASK, "C", nullptr);
  const std::string copy(text);
  char* end;
  const float value = strtof_l(copy.c_str(), &end, plain);
  if (*end || !(value < -kLeastLog10))
    throw std::invalid_argument("has no logarithm where one belongs");
  return std::max(value, kLeastLog10) * kLn10;
}

}  // namespace

Ngrams::Ngrams() : words_{{"<unk>", kUnknown}, {"<UNK>", kUnknown}}, grams_{{0, 0, 0, 0, 0}} {
  grams_[find_or_add_gram(0, kUnknown)].log_prob = kUnknownLog10 * kLn10;
}

void Ngrams::read_line(std::string_view line) {
  split(line, fields_);
  if (fields_.empty() || ended_) return;
  if (section_ < 0) {
    // IRSTLM's intermediate format looks the same, but its probabilities are not yet interpolated.
    if (fields_.size() == 1 && (fields_[0] == "iARPA" || fields_[0] == "qARPA")) {
      throw std::invalid_argument("says that this is IRSTLM's " + std::string(fields_[0]) +
                                  " format, not ARPA: convert it with compile-lm --text=yes");
    }
    if (fields_[0] == "\\data\\") ++section_;
  } else if (fields_[0] == "\\end\\") {
    ended_ = true;
  } else if (fields_[0][0] == '\\') {
    if (fields_[0] != "\\" + std::to_string(++section_) + "-grams:" || section_ > order())
      throw std::invalid_argument("is not the section that comes next");
  } else if (section_ > 0) {
    read_gram(fields_);
  } else {
    int length = 0;
    long count = 0;
    std::sscanf(std::string(line).c_str(), " ngram %2d = %15ld", &length, &count);
    if (length != order() + 1 || length > kHighestOrder)
      throw std::invalid_argument("is not the count that comes next");
    declared_.push_back(count);
    found_.push_back(0);
  }
}

// Reads one n-gram's line: its log-probability, its words, and an optional back-off weight.
void Ngrams::read_gram(const std::vector<std::string_view>& fields) {
  const size_t length = section_;
  if (fields.size() != length + 1 && fields.size() != length + 2)
    throw std::invalid_argument("is not a " + std::to_string(length) + "-gram");
  int index = 0;
  for (size_t i = 1; i <= length; ++i)
    index = find_or_add_gram(
        index, words_.try_emplace(std::string(fields[i]), words_.size()).first->second);
  grams_[index].log_prob = std::min(0.f, natural_log(fields[0]));
  grams_[index].back_off = fields.size() > length + 1 ? natural_log(fields.back()) : 0;
  grams_[index].is_longest = section_ == order();
  ++found_[length - 1];
}

int Ngrams::find_or_add_gram(int context, int word) {
  const int fresh = grams_.size();
  const int index = edges_.find_or_add(context, word, fresh);
  if (index == fresh) grams_.push_back({NAN, 0, context, word, kNoSuffixYet});
  return index;
}

void Ngrams::finish() {
  if (section_ < 0) throw std::invalid_argument("has no \\data\\ line, so it is not an ARPA file");
  if (finished_) return;
  if (!ended_ || !order() || found_ != declared_)
    throw std::invalid_argument("lacks some of the n-grams that it counts, or its \\end\\");
  for (const auto& [text, id] : words_) {
    const int unigram = edges_.find(0, id);
    if (unigram == Edges::kNone || std::isnan(grams_[unigram].log_prob))
      throw std::invalid_argument("has a word that is not among its 1-grams: " + text);
  }
  for (size_t index = 1; index < grams_.size(); ++index) link_suffix(index);
  if (const int first = word("<s>")) score(start_, first);
  end_ = word("</s>");
  finished_ = true;
}

// Finds the gram's longest proper suffix, and gives it the backed-off probability if it has none.
void Ngrams::link_suffix(int index) {
  Gram& gram = grams_[index];
  if (gram.suffix != kNoSuffixYet) return;
  gram.suffix = 0;
  if (gram.context == 0) return;
  float back_off = 0;
  int context = gram.context;
  do {
    link_suffix(context);
    back_off += grams_[context].back_off;
    context = grams_[context].suffix;
  } while ((gram.suffix = edges_.find(context, gram.word)) == Edges::kNone);
  link_suffix(gram.suffix);
  if (std::isnan(gram.log_prob)) gram.log_prob = back_off + grams_[gram.suffix].log_prob;
}

int Ngrams::word(const std::string& text) const {
  const auto found = words_.find(text);
  return found == words_.end() ? kUnknown : found->second;
}

float Ngrams::score(int& state, int word) const {
  float back_off = 0;
  int found;
  while ((found = edges_.find(state, word)) == Edges::kNone) {
    back_off += grams_[state].back_off;
    state = grams_[state].suffix;
  }
  // An n-gram of the highest order is never a context. Its suffix stands in, so that more
  // hypotheses share a state and can be merged.
  state = grams_[found].is_longest ? grams_[found].suffix : found;
  return back_off + grams_[found].log_prob;
}

}  // namespace pys2s
