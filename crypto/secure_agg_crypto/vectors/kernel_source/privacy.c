/* The steps of rotation.py and inversion.py. */
#include <math.h>

#include "kernel.h"

typedef double Number __attribute__((aligned(1), may_alias));
typedef double Four __attribute__((vector_size(32), aligned(1), may_alias));
#define ROWS 8

/* Scales, rounds to the nearest, and negates where a bit of `flips` is set. */
INLINE size_t scale_and_flip_body(int level, uint8_t *vector, size_t count, double scale,
                                  const uint8_t *flips) {
  Number *values = (Number *)vector;
  for (size_t i = 0; i < count; i++) values[i] = rint(values[i] * scale);
  for (size_t i = 0; i < count; i++) {
    uint64_t flip = (uint64_t)(flips[i / 8] >> i % 8 & 1) << 63;
    store(vector + 8 * i, 8, load(vector + 8 * i, 8) ^ flip);
  }
  return 0;
}

FOR_EACH_LEVEL(scale_and_flip, (uint8_t *vector, size_t count, double scale, const uint8_t *flips),
               (level, vector, count, scale, flips))

/* `out[r][i]` is the sum over `j` of `vector[j][r] * matrix[j][i]`. The numbers are whole and
 * small enough for every sum to be exact, so their order does not matter. */
INLINE size_t multiply_body(int level, const uint8_t *vector, size_t rest, const uint8_t *matrix,
                            size_t order, uint8_t *out) {
  const Number *from = (const Number *)vector, *by = (const Number *)matrix;
  Number *to = (Number *)out;
  size_t r = 0;
  for (; order % 4 == 0 && r + ROWS <= rest; r += ROWS) {
    for (size_t i = 0; i < order; i += 4) {
      Four sums[ROWS] = {{0}};
      for (size_t j = 0; j < order; j++) {
        Four row = *(const Four *)(by + j * order + i);
        _Pragma("GCC unroll 8") for (int k = 0; k < ROWS; k++) sums[k] += from[j * rest + r + k] * row;
      }
      _Pragma("GCC unroll 8") for (int k = 0; k < ROWS; k++) *(Four *)(to + (r + k) * order + i) = sums[k];
    }
  }
  for (; r < rest; r++) {
    for (size_t i = 0; i < order; i++) {
      double sum = 0;
      for (size_t j = 0; j < order; j++) sum += from[j * rest + r] * by[j * order + i];
      to[r * order + i] = sum;
    }
  }
  return 0;
}

FOR_EACH_LEVEL(multiply,
               (const uint8_t *vector, size_t rest, const uint8_t *matrix, size_t order, uint8_t *out),
               (level, vector, rest, matrix, order, out))

/* A word that equals one of `steps` decides nothing, and gives INT32_MIN plus that step's place. */
void look_up(int level, const Schedule *key, const uint8_t *guide, const uint8_t *steps,
             size_t length, int32_t first, uint8_t *out, size_t count) {
  uint32_t words[TILE_BYTES / 4];
  uint16_t open[TILE_BYTES / 4];
  for (size_t start = 0; start < count; start += TILE_BYTES / 4) {
    size_t n = least(TILE_BYTES / 4, count - start), undecided = 0;
    memset(words, 0, sizeof words);
    mask_tile(level, (uint8_t *)words, 4 * n, 4, key, 1, 0, 4 * (uint64_t)start);
    for (size_t i = 0; i < n; i++) {
      uint64_t value = load(guide + 4 * (words[i] >> (32 - GUIDE_BITS)), 4);
      store(out + 4 * (start + i), 4, value);
      open[undecided] = (uint16_t)i;
      undecided += value == 0x80000000u;
    }
    for (size_t k = 0; k < undecided; k++) {
      uint32_t word = words[open[k]];
      size_t place = 0;
      for (size_t span = length; span > 1; span -= span / 2) {
        place += load(steps + 4 * (place + span / 2 - 1), 4) < word ? span / 2 : 0;
      }
      uint32_t base = load(steps + 4 * place, 4) == word ? 0x80000000u : (uint32_t)first;
      store(out + 4 * (start + open[k]), 4, base + place);
    }
  }
}
