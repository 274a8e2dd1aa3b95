/* The loops behind the module. Their callers have checked every size. All data is little-endian,
 * and may lie at any address. */
#ifndef SECURE_AGG_KERNEL_H
#define SECURE_AGG_KERNEL_H

#include <stddef.h>
#include <stdint.h>
#include <string.h>

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "the kernel is for little-endian processors"
#endif

enum { PORTABLE, AES_NI, VAES_256, VAES_512 };

#define BLOCK_BYTES (1 << 18) /* Each block of a mask has a nonce of its own. */
#define TILE_BYTES (1 << 14)  /* What stays in the first-level cache while all keys pass over it. */
#define PACKED_BLOCK (1 << 17)
#define GUIDE_BITS 18
#define PARTIAL_SUMS 512 /* Of a record's squares. */
#define FIELD_STRIP 16 /* The columns that are transformed together. */

#define INLINE static inline __attribute__((always_inline))
#ifdef __x86_64__
#define WIDE __attribute__((target("avx2")))
#define WIDEST __attribute__((target("avx512f,avx512bw,avx512dq,avx512vl")))
#else
#define WIDE
#define WIDEST
#endif

/* Defines `name(level, ...)`, which runs `name##_body` compiled for that level's vectors. */
#define UNWRAP(...) __VA_ARGS__
#define FOR_EACH_LEVEL(name, parameters, arguments)                                                \
  static size_t name##_plain(int level, UNWRAP parameters) { return name##_body arguments; }       \
  WIDE static size_t name##_wide(int level, UNWRAP parameters) { return name##_body arguments; }   \
  WIDEST static size_t name##_widest(int level, UNWRAP parameters) { return name##_body arguments; } \
  size_t name(int level, UNWRAP parameters) {                                                      \
    return (level == VAES_512 ? name##_widest : level == VAES_256 ? name##_wide : name##_plain) arguments; \
  }

typedef struct { uint8_t rounds[15][16]; } Schedule;

/* With a constant width these are one instruction. */
INLINE uint64_t load(const uint8_t *from, size_t width) {
  uint8_t a; uint16_t b; uint32_t c; uint64_t d;
  switch (width) {
    case 1: memcpy(&a, from, 1); return a;
    case 2: memcpy(&b, from, 2); return b;
    case 4: memcpy(&c, from, 4); return c;
    default: memcpy(&d, from, 8); return d;
  }
}

INLINE void store(uint8_t *to, size_t width, uint64_t value) {
  uint8_t a = (uint8_t)value; uint16_t b = (uint16_t)value; uint32_t c = (uint32_t)value;
  switch (width) {
    case 1: memcpy(to, &a, 1); break;
    case 2: memcpy(to, &b, 2); break;
    case 4: memcpy(to, &c, 4); break;
    default: memcpy(to, &value, 8);
  }
}

INLINE size_t least(size_t a, size_t b) { return a < b ? a : b; }

int best_level(void);
void expand_key(const uint8_t key[32], Schedule *schedule);
/* Adds a mask to, or takes it from, at most a tile that starts `start` bytes into a segment. */
void mask_tile(int level, uint8_t *lanes, size_t size, size_t width, const Schedule *schedule,
               int adding, uint32_t segment, uint64_t start);

size_t count_beyond(int level, const uint8_t *values, size_t count, size_t size, double bound);

typedef struct {
  double bound, scale;
  int64_t reach, offset;
  const Schedule *dither; /* NULL rounds to the nearest. */
} Rounding;
size_t to_lanes(int level, const uint8_t *values, size_t count, size_t size, uint8_t *lanes,
                size_t width, const Rounding *how);

size_t pack(int level, const uint8_t *lanes, size_t count, size_t width, size_t bits, uint8_t *out);
size_t add_packed(int level, uint8_t *lanes, size_t count, size_t width, size_t bits,
                  const uint8_t *raw, int sign);

size_t scale_and_flip(int level, uint8_t *vector, size_t count, double scale, const uint8_t *flips);
size_t multiply(int level, const uint8_t *vector, size_t rest, const uint8_t *matrix, size_t order,
                uint8_t *out);
void look_up(int level, const Schedule *key, const uint8_t *guide, const uint8_t *steps,
             size_t length, int32_t first, uint8_t *out, size_t count);

size_t add_squares(int level, const uint8_t *matrix, size_t rows, size_t columns, size_t size, uint8_t *sums);
size_t add_scaled(int level, const uint8_t *matrix, size_t rows, size_t columns, size_t size,
                  const uint8_t *scales, uint8_t *total);

/* `wide` picks Field128 over Field64. A `step` is how far `b` moves on for each element or row. */
enum { FIELD_ADD, FIELD_SUBTRACT, FIELD_MULTIPLY };
size_t field_count_beyond(int wide, const uint8_t *a, size_t count);
size_t field_pair(int wide, int operation, const uint8_t *a, size_t count, const uint8_t *b, size_t step,
                  uint8_t *out);
size_t field_dot(int wide, const uint8_t *a, size_t rows, size_t columns, const uint8_t *b, size_t step,
                 uint8_t *out);
size_t field_combine(int wide, const uint8_t *a, size_t rows, size_t columns, const uint8_t *weights,
                     uint8_t *out);
size_t field_powers(int wide, const uint8_t *bases, size_t rows, size_t columns, uint8_t *out);
/* `scales` may be NULL. `spare` has room for two columns and a strip. */
size_t field_transform(int wide, uint8_t *a, size_t rows, size_t columns, const uint8_t *roots,
                       const uint8_t *scales, uint8_t *spare);

#endif
