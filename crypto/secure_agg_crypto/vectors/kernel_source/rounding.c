/* Floats into lanes: the range check, clipping, scaling and rounding in one pass. */
#include <float.h>
#include <math.h>

#include "kernel.h"

#define TILE 1024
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

INLINE size_t count_beyond_body(int level, const uint8_t *values, size_t count, size_t size, double bound) {
  return size == 4 ? beyond_as(values, count, 4, bound) : beyond_as(values, count, 8, bound);
}

FOR_EACH_LEVEL(count_beyond, (const uint8_t *values, size_t count, size_t size, double bound),
               (level, values, count, size, bound))

/* Returns 0, or 1 if a value is beyond the bound, or 3 if one is not finite. Without their signs,
 * floats are in the order of their bits, and NaN comes last. */
INLINE size_t faults_of(const uint8_t *values, size_t count, size_t size, double bound) {
  int32_t single = 0;
  int64_t most = 0;
  for (size_t i = 0; i < count; i++) {
    int32_t a = (int32_t)(load(values + i * size, size) & INT32_MAX);
    int64_t b = (int64_t)(load(values + i * size, size) & INT64_MAX);
    if (size == 4) single = a > single ? a : single;
    else most = b > most ? b : most;
  }
  double peak = value_at(size == 4 ? (uint8_t *)&single : (uint8_t *)&most, 0, size);
  return !(peak <= DBL_MAX) ? 3 : peak > bound;
}

INLINE void round_tile(const uint8_t *restrict values, size_t count, size_t size, const Rounding *how,
                       int random, const uint32_t *restrict dither, uint8_t *restrict out,
                       size_t width) {
  double bound = how->bound, scale = how->scale, reach = (double)how->reach;
  uint64_t shift = (uint64_t)(how->offset - how->reach) - bits_of(WHOLE);
  for (size_t i = 0; i < count; i++) {
    double scaled = within(value_at(values, i, size), bound) * scale;
    if (random) {
      double fraction = (double)(int32_t)(dither[i] ^ 0x80000000u) * 0x1p-32 + 0.5;
      scaled = within(floor(scaled + fraction), reach);
    }
    store(out + i * width, width, bits_of(scaled + (WHOLE + reach)) + shift);
  }
}

INLINE size_t convert_tile(const uint8_t *values, size_t count, size_t size, const Rounding *how,
                           int random, const uint32_t *dither, uint8_t *out, size_t width) {
  size_t faults = faults_of(values, count, size, how->bound);
  switch (width) {
    case 1: round_tile(values, count, size, how, random, dither, out, 1); break;
    case 2: round_tile(values, count, size, how, random, dither, out, 2); break;
    case 4: round_tile(values, count, size, how, random, dither, out, 4); break;
    default: round_tile(values, count, size, how, random, dither, out, 8);
  }
  return faults;
}

INLINE size_t to_lanes_body(int level, const uint8_t *values, size_t count, size_t size,
                            uint8_t *lanes, size_t width, const Rounding *how) {
  _Alignas(64) uint32_t dither[TILE];
  size_t faults = 0;
  for (size_t start = 0; start < count; start += TILE) {
    size_t n = least(TILE, count - start);
    const uint8_t *from = values + start * size;
    uint8_t *to = lanes + start * width;
    if (how->dither) {
      memset(dither, 0, sizeof dither);
      mask_tile(level, (uint8_t *)dither, 4 * n, 4, how->dither, 1, 0, 4 * (uint64_t)start);
      faults |= size == 4 ? convert_tile(from, n, 4, how, 1, dither, to, width)
                          : convert_tile(from, n, 8, how, 1, dither, to, width);
    } else {
      faults |= size == 4 ? convert_tile(from, n, 4, how, 0, dither, to, width)
                          : convert_tile(from, n, 8, how, 0, dither, to, width);
    }
  }
  return faults;
}

FOR_EACH_LEVEL(to_lanes,
               (const uint8_t *values, size_t count, size_t size, uint8_t *lanes, size_t width,
                const Rounding *how),
               (level, values, count, size, lanes, width, how))
