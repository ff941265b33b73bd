// The labels of a CTC model as text, and a UTF-8 decoder.
#pragma once

#include <string>
#include <vector>

namespace pys2s {

// What each of a CTC model's labels adds to the text, in UTF-8. Spaces separate words. A label may
// be empty, or hold only some of a letter's bytes.
struct Labels {
  std::vector<std::string> texts;

  // The first label that is a lone space, or -1.
  int space() const {
    for (size_t label = 0; label < texts.size(); ++label) {
      if (texts[label] == " ") return label;
    }
    return -1;
  }

  // The text of some labels, with single spaces between its words and none around them.
  std::string spell(const std::vector<int>& ids) const {
    std::string text;
    for (const int id : ids) {
      for (const char byte : texts[id]) {
        if (byte != ' ' || (!text.empty() && text.back() != ' ')) text += byte;
      }
    }
    if (!text.empty() && text.back() == ' ') text.pop_back();
    return text;
  }
};

// Decodes UTF-8 a byte at a time.
class Utf8Decoder {
 public:
  // Returns the letter that this byte completes, or 0.
  char32_t push(unsigned char byte) {
    if (byte >= 0xc0) {
      missing_ = 1;
      if (byte >= 0xe0) missing_ = 2;
      if (byte >= 0xf0) missing_ = 3;
      letter_ = byte & (0x3f >> missing_);
    } else if (byte >= 0x80 && missing_ > 0) {
      --missing_;
      letter_ = letter_ << 6 | (byte & 0x3f);
    } else {
      missing_ = 0;
      letter_ = byte;
    }
    return missing_ ? 0 : letter_;
  }

 private:
  char32_t letter_ : 24, missing_ : 8;  // the bits so far, and the bytes still to come
};

}  // namespace pys2s
