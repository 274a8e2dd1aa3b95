/* Vector arithmetic in Prio3's two fields. An element of either takes 16 bytes, and is below the
 * modulus. No branch or address depends on an element. */
#include "kernel.h"

typedef unsigned __int128 Double;
typedef struct { uint64_t low, high; } Element;
/* With R = 2^128: the modulus, its inverse modulo R, and R squared modulo it. */
typedef struct { Element modulus, inverse, r_squared; } Field;

#define FIELD64 ((Field){{0xFFFFFFFF00000001, 0}, {0x100000001, 0xFFFFFFFF00000000}, {0xFFFFFFFF, 0}})
#define FIELD128 ((Field){{1, 0xFFFFFFFFFFFFFFE4}, {1, 0x1C}, {0xFFFFFFFFFFFFFCF1, 0x5587}})

/* Defines `name(wide, ...)`, which runs `name##_body` with the field as a constant. */
#define FOR_EACH_FIELD(name, parameters, arguments)                                               \
  size_t name(int wide, UNWRAP parameters) {                                                      \
    return wide ? name##_body(FIELD128, UNWRAP arguments) : name##_body(FIELD64, UNWRAP arguments); \
  }

INLINE Element get(const uint8_t *vector, size_t i) {
  return (Element){load(vector + 16 * i, 8), load(vector + 16 * i + 8, 8)};
}

INLINE void put(uint8_t *vector, size_t i, Element x) {
  store(vector + 16 * i, 8, x.low), store(vector + 16 * i + 8, 8, x.high);
}

/* Takes `b` from `a` modulo R. Returns all ones if `b` was the larger, and otherwise zero. */
INLINE uint64_t take(Element *a, Element b) {
#ifdef __x86_64__
  uint64_t borrow = 0;
  __asm__("sub %3, %0; sbb %4, %1; sbb $0, %2"
          : "+&r"(a->low), "+&r"(a->high), "+&r"(borrow) : "rme"(b.low), "rme"(b.high) : "cc");
#else
  Double low = (Double)a->low - b.low, high = (Double)a->high - b.high - (uint64_t)(low >> 127);
  uint64_t borrow = (uint64_t)(high >> 64);
  *a = (Element){(uint64_t)low, (uint64_t)high};
  __asm__("" : "+r"(borrow)); /* Or the compiler may turn a mask back into a branch. */
#endif
  return borrow;
}

/* Modulo R. */
INLINE Element plus(Element a, Element b) {
#ifdef __x86_64__
  __asm__("add %2, %0; adc %3, %1" : "+&r"(a.low), "+r"(a.high) : "rme"(b.low), "rme"(b.high) : "cc");
  return a;
#else
  Double low = (Double)a.low + b.low;
  return (Element){(uint64_t)low, a.high + b.high + (uint64_t)(low >> 64)};
#endif
}

/* `b` may equal the modulus. */
INLINE Element subtract(Field f, Element a, Element b) {
  uint64_t borrow = take(&a, b);
  return plus(a, (Element){f.modulus.low & borrow, f.modulus.high & borrow});
}

INLINE Element add(Field f, Element a, Element b) {
  Element negated = f.modulus;
  take(&negated, b);
  return subtract(f, a, negated);
}

INLINE Element times(uint64_t a, uint64_t b) {
  Double product = (Double)a * b;
  return (Element){(uint64_t)product, (uint64_t)(product >> 64)};
}

/* Returns the product's upper half. */
INLINE Element widen(Element a, Element b, Element *lower) {
  Element first = times(a.low, b.low);
  Element second = plus(times(a.high, b.low), (Element){first.high, 0});
  Element third = plus(times(a.low, b.high), (Element){second.low, 0});
  *lower = (Element){first.low, third.low};
  return plus(plus(times(a.high, b.high), (Element){second.high, 0}), (Element){third.high, 0});
}

/* Montgomery's product, a b / R: the multiple of the modulus with the same lower half comes off. */
INLINE Element reduced(Field f, Element a, Element b) {
  Element lower, upper = widen(a, b, &lower), multiple = times(lower.low, f.inverse.low);
  multiple.high += lower.low * f.inverse.high + lower.high * f.inverse.low;
  return subtract(f, upper, widen(multiple, f.modulus, &lower));
}

/* a R, so that one reduction gives a plain product with it. */
INLINE Element raised(Field f, Element a) { return reduced(f, a, f.r_squared); }

INLINE size_t field_count_beyond_body(Field f, const uint8_t *a, size_t count) {
  size_t beyond = 0;
  for (size_t i = 0; i < count; i++) {
    Element x = get(a, i);
    beyond += 1 + take(&x, f.modulus);
  }
  return beyond;
}
FOR_EACH_FIELD(field_count_beyond, (const uint8_t *a, size_t count), (a, count))

INLINE size_t field_pair_body(Field f, int operation, const uint8_t *a, size_t count, const uint8_t *b,
                              size_t step, uint8_t *out) {
  for (size_t i = 0; i < count; i++) {
    Element x = get(a, i), y = get(b, i * step);
    if (operation == FIELD_ADD) put(out, i, add(f, x, y));
    else if (operation == FIELD_SUBTRACT) put(out, i, subtract(f, x, y));
    else put(out, i, raised(f, reduced(f, x, y)));
  }
  return 0;
}
FOR_EACH_FIELD(field_pair, (int operation, const uint8_t *a, size_t count, const uint8_t *b, size_t step, uint8_t *out),
               (operation, a, count, b, step, out))

INLINE size_t field_dot_body(Field f, const uint8_t *a, size_t rows, size_t columns, const uint8_t *b,
                             size_t step, uint8_t *out) {
  for (size_t row = 0; row < rows; row++) {
    Element sum = {0, 0};
    for (size_t j = 0; j < columns; j++) {
      sum = add(f, sum, reduced(f, get(a, row * columns + j), get(b, row * step + j)));
    }
    put(out, row, raised(f, sum));
  }
  return 0;
}
FOR_EACH_FIELD(field_dot, (const uint8_t *a, size_t rows, size_t columns, const uint8_t *b, size_t step, uint8_t *out),
               (a, rows, columns, b, step, out))

INLINE size_t field_combine_body(Field f, const uint8_t *a, size_t rows, size_t columns,
                                 const uint8_t *weights, uint8_t *out) {
  memset(out, 0, 16 * columns);
  for (size_t row = 0; row < rows; row++) {
    Element weight = raised(f, get(weights, row));
    for (size_t j = 0; j < columns; j++) {
      put(out, j, add(f, get(out, j), reduced(f, get(a, row * columns + j), weight)));
    }
  }
  return 0;
}
FOR_EACH_FIELD(field_combine, (const uint8_t *a, size_t rows, size_t columns, const uint8_t *weights, uint8_t *out),
               (a, rows, columns, weights, out))

/* Each pass doubles the powers known, so no product waits for the one before. */
INLINE size_t field_powers_body(Field f, const uint8_t *bases, size_t rows, size_t columns, uint8_t *out) {
  for (size_t row = 0; row < rows; row++, out += 16 * columns) {
    put(out, 0, get(bases, row));
    for (size_t known = 1; known < columns; known *= 2) {
      Element last = raised(f, get(out, known - 1));
      for (size_t j = 0; j < least(known, columns - known); j++) put(out, known + j, reduced(f, get(out, j), last));
    }
  }
  return 0;
}
FOR_EACH_FIELD(field_powers, (const uint8_t *bases, size_t rows, size_t columns, uint8_t *out),
               (bases, rows, columns, out))

INLINE void butterflies(Field f, uint8_t *upper, uint8_t *lower, size_t width, int turned, Element root) {
  for (size_t j = 0; j < width; j++) {
    Element x = get(upper, j), y = turned ? reduced(f, get(lower, j), root) : get(lower, j);
    put(upper, j, add(f, x, y)), put(lower, j, subtract(f, x, y));
  }
}

/* Cooley and Tukey's transform of each column, a strip of columns at a time to stay in the cache. */
INLINE size_t field_transform_body(Field f, uint8_t *a, size_t rows, size_t columns, const uint8_t *roots,
                                   const uint8_t *scales, uint8_t *spare) {
  uint8_t *turns = spare, *factors = spare + 16 * rows, *strip = spare + 32 * rows;
  for (size_t i = 0; i < rows / 2; i++) put(turns, i, raised(f, get(roots, i)));
  for (size_t i = 0; scales && i < rows; i++) put(factors, i, raised(f, get(scales, i)));
  for (size_t start = 0; start < columns; start += FIELD_STRIP) {
    size_t width = least(FIELD_STRIP, columns - start);
    for (size_t i = 0, reversed = 0; i < rows; i++) {
      const uint8_t *from = a + 16 * (i * columns + start);
      uint8_t *to = strip + 16 * reversed * width;
      if (!scales) memcpy(to, from, 16 * width);
      else for (size_t j = 0; j < width; j++) put(to, j, reduced(f, get(from, j), get(factors, i)));
      for (size_t bit = rows / 2; bit && !((reversed ^= bit) & bit);) bit /= 2;
    }
    for (size_t half = 1; half < rows; half *= 2) {
      size_t apart = 16 * half * width, step = rows / 2 / half;
      for (uint8_t *block = strip; block < strip + 16 * rows * width; block += 2 * apart) {
        butterflies(f, block, block + apart, width, 0, (Element){0, 0});
        for (size_t i = 1; i < half; i++) {
          uint8_t *upper = block + 16 * i * width;
          butterflies(f, upper, upper + apart, width, 1, get(turns, i * step));
        }
      }
    }
    for (size_t i = 0; i < rows; i++) memcpy(a + 16 * (i * columns + start), strip + 16 * i * width, 16 * width);
  }
  return 0;
}
FOR_EACH_FIELD(field_transform, (uint8_t *a, size_t rows, size_t columns, const uint8_t *roots,
                                 const uint8_t *scales, uint8_t *spare),
               (a, rows, columns, roots, scales, spare))
