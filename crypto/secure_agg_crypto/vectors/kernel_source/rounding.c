/* Floats into lanes: the range check, clipping, scaling and rounding in one pass. */
#include <float.h>
#include <math.h>

#include "kernel.h"

#define TILE (TILE_BYTES / 4)
#define WHOLE 4503599627370496.0 /* 2**52: adding it rounds, and leaves the integer in the low bits. */

INLINE double value_at(const uint8_t *values, size_t index, size_t size) {
  float single; double value;
  if (size == 4) return memcpy(&single, values + 4 * index, 4), single;
  return memcpy(&value, values + 8 * index, 8), value;
}

INLINE uint64_t bits_of(double value) { return load((uint8_t *)&value, 8); }

INLINE double within(double value, double bound) {
  value = value < bound ? value : bound;
  return value > -bound ? value : -bound;
}

INLINE size_t beyond_as(const uint8_t *values, size_t count, size_t size, double bound) {
  size_t beyond = 0;
  for (size_t i = 0; i < count; i++) beyond += fabs(value_at(values, i, size)) > bound;
  return beyond;
}

INLINE size_t count_beyond_body(const uint8_t *values, size_t count, size_t size, double bound) {
  return size == 4 ? beyond_as(values, count, 4, bound) : beyond_as(values, count, 8, bound);
}

FOR_EACH_LEVEL(count_beyond, (const uint8_t *values, size_t count, size_t size, double bound),
               (values, count, size, bound))

/* Returns 0, or 1 if a value is beyond the bound, or 3 if one is not finite. */
INLINE size_t round_tile(const uint8_t *restrict values, size_t count, size_t size,
                         const Rounding *how, const uint32_t *restrict dither,
                         uint64_t *restrict out) {
  double bound = how->bound, scale = how->scale, reach = (double)how->reach;
  uint64_t shift = (uint64_t)(how->offset - how->reach) - bits_of(WHOLE), faults = 0;
  for (size_t i = 0; i < count; i++) {
    double value = value_at(values, i, size), scaled = within(value, bound) * scale;
    faults |= (fabs(value) <= bound ? 0 : UINT64_C(1)) | (fabs(value) <= DBL_MAX ? 0 : UINT64_C(3));
    if (dither) {
      double word = (double)(int32_t)(dither[i] ^ 0x80000000u) + 2147483648.0;
      scaled = within(floor(scaled + word * 0x1p-32), reach);
    }
    out[i] = bits_of(scaled + (WHOLE + reach)) + shift;
  }
  return faults;
}

INLINE void narrow(const uint64_t *restrict from, size_t count, uint8_t *restrict to, size_t width) {
  for (size_t i = 0; i < count; i++) store(to + i * width, width, from[i]);
}

INLINE size_t to_lanes_body(const uint8_t *values, size_t count, size_t size, uint8_t *lanes,
                            size_t width, const Rounding *how, int aes) {
  uint32_t dither[TILE];
  uint64_t rounded[TILE / 4];
  size_t faults = 0;
  for (size_t start = 0; start < count; start += TILE / 4) {
    size_t n = least(TILE / 4, count - start);
    const uint8_t *from = values + start * size;
    if (how->dither) {
      if (start % TILE == 0) {
        memset(dither, 0, sizeof dither);
        mask_tile(aes, (uint8_t *)dither, 4 * least(TILE, count - start), 4, how->dither, 1, 0,
                  4 * (uint64_t)start);
      }
      const uint32_t *words = dither + start % TILE;
      faults |= size == 4 ? round_tile(from, n, 4, how, words, rounded)
                          : round_tile(from, n, 8, how, words, rounded);
    } else {
      faults |= size == 4 ? round_tile(from, n, 4, how, NULL, rounded)
                          : round_tile(from, n, 8, how, NULL, rounded);
    }
    switch (width) {
      case 1: narrow(rounded, n, lanes + start, 1); break;
      case 2: narrow(rounded, n, lanes + 2 * start, 2); break;
      case 4: narrow(rounded, n, lanes + 4 * start, 4); break;
      default: narrow(rounded, n, lanes + 8 * start, 8);
    }
  }
  return faults;
}

FOR_EACH_LEVEL(to_lanes,
               (const uint8_t *values, size_t count, size_t size, uint8_t *lanes, size_t width,
                const Rounding *how, int aes),
               (values, count, size, lanes, width, how, aes))
