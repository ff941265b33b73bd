#pragma once

#include <math.h>
#include <stdint.h>

// By arithmetic, since older compilers have no half type.
struct __half {
  uint16_t bits;

  __half() = default;

  explicit __half(float value) {
    const float size = fabsf(value);
    int exponent = -13;
    if (size >= 0x1p-14f) frexpf(size, &exponent);
    if (size < 65520) {
      bits = ((exponent + 13) << 10) + static_cast<int>(nearbyintf(ldexpf(size, 11 - exponent)));
    } else {
      bits = isnan(value) ? 0x7e00 : 0x7c00;
    }
    if (signbit(value)) bits |= 0x8000;
  }

  explicit operator float() const {
    const int exponent = bits >> 10 & 31, fraction = bits & 1023;
    const float finite = exponent ? ldexpf(fraction + 1024, exponent - 25) : ldexpf(fraction, -24);
    const float size = exponent < 31 ? finite : fraction ? NAN : INFINITY;
    return bits >> 15 ? -size : size;
  }
};
