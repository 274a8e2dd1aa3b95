/* The two passes over a matrix of floats, with a row for each record, that clip and add them. */
#include "kernel.h"

#define COLUMNS_AT_ONCE (TILE_BYTES / 8)

INLINE double float_at(const uint8_t *values, size_t index, size_t size) {
  float narrow; double wide;
  if (size == 4) return memcpy(&narrow, values + 4 * index, 4), narrow;
  return memcpy(&wide, values + 8 * index, 8), wide;
}

INLINE void square_run(const uint8_t *restrict values, size_t count, size_t size, uint8_t *restrict sums) {
  for (size_t i = 0; i < count; i++) {
    double x = float_at(values, i, size), sum = float_at(sums, i, 8) + x * x;
    memcpy(sums + 8 * i, &sum, 8);
  }
}

INLINE size_t add_squares_body(int level, const uint8_t *matrix, size_t rows, size_t columns, size_t size, uint8_t *sums) {
  for (size_t row = 0; row < rows; row++) {
    for (size_t start = 0; start < columns; start += PARTIAL_SUMS) {
      const uint8_t *values = matrix + (row * columns + start) * size;
      size_t count = least(PARTIAL_SUMS, columns - start);
      if (size == 4) square_run(values, count, 4, sums + 8 * PARTIAL_SUMS * row);
      else square_run(values, count, 8, sums + 8 * PARTIAL_SUMS * row);
    }
  }
  return 0;
}
FOR_EACH_LEVEL(add_squares, (const uint8_t *matrix, size_t rows, size_t columns, size_t size, uint8_t *sums),
               (level, matrix, rows, columns, size, sums))

INLINE void scale_run(const uint8_t *restrict values, size_t count, size_t size, double scale,
                      uint8_t *restrict total) {
  for (size_t i = 0; i < count; i++) {
    int64_t whole = (int64_t)(float_at(values, i, size) * scale);
    store(total + 8 * i, 8, load(total + 8 * i, 8) + (uint64_t)whole);
  }
}

INLINE size_t add_scaled_body(int level, const uint8_t *matrix, size_t rows, size_t columns, size_t size,
                              const uint8_t *scales, uint8_t *total) {
  for (size_t start = 0; start < columns; start += COLUMNS_AT_ONCE) {
    size_t count = least(COLUMNS_AT_ONCE, columns - start);
    for (size_t row = 0; row < rows; row++) {
      const uint8_t *values = matrix + (row * columns + start) * size;
      double scale = float_at(scales, row, 8);
      if (size == 4) scale_run(values, count, 4, scale, total + 8 * start);
      else scale_run(values, count, 8, scale, total + 8 * start);
    }
  }
  return 0;
}
FOR_EACH_LEVEL(add_scaled, (const uint8_t *matrix, size_t rows, size_t columns, size_t size,
                            const uint8_t *scales, uint8_t *total),
               (level, matrix, rows, columns, size, scales, total))
