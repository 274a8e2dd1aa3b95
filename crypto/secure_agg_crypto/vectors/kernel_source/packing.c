/* The planes of packing.py, written and read a tile at a time. Reading is fused with the add.
 *
 * A value's `whole` low bytes go in planes of words. Its other bits, the `top`, go in planes of
 * single bits, the first value in a byte's highest bit. */
#include "kernel.h"

#define TILE 2048
#define ONES UINT64_C(0x0101010101010101)
/* Multiplying by this moves the low bit of byte `i` to bit `63 - i`, and bit `7 - i` to `8i + 7`. */
#define DIAGONAL UINT64_C(0x8040201008040201)

/* These take planes that start on a byte and lie `stride` bytes apart, 32 values at a time. They
 * return how many values they took. */
#ifdef __x86_64__
#include <immintrin.h>

WIDE static size_t write_bits_wide(const uint8_t *top, size_t n, size_t planes, uint8_t *out,
                                   size_t stride) {
  __m256i reverse = _mm256_setr_epi64x(0x0001020304050607, 0x08090a0b0c0d0e0f, 0x0001020304050607,
                                       0x08090a0b0c0d0e0f);
  size_t i = 0;
  for (; i + 32 <= n; i += 32) {
    __m256i x = _mm256_shuffle_epi8(_mm256_loadu_si256((const void *)(top + i)), reverse);
    x = _mm256_slli_epi16(x, 8 - (int)planes);
    for (size_t bit = planes; bit--; x = _mm256_add_epi8(x, x)) {
      store(out + bit * stride + i / 8, 4, (uint32_t)_mm256_movemask_epi8(x));
    }
  }
  return i;
}

WIDE static size_t read_bits_wide(uint8_t *top, size_t n, size_t planes, const uint8_t *raw,
                                  size_t stride) {
  __m256i spread = _mm256_setr_epi64x(0, ONES, 2 * ONES, 3 * ONES);
  __m256i own = _mm256_set1_epi64x(0x0102040810204080);
  size_t i = 0;
  for (; i + 32 <= n; i += 32) {
    __m256i x = _mm256_setzero_si256();
    for (size_t bit = planes; bit--;) {
      __m256i word = _mm256_set1_epi32((int)load(raw + bit * stride + i / 8, 4));
      __m256i set = _mm256_cmpeq_epi8(_mm256_and_si256(_mm256_shuffle_epi8(word, spread), own), own);
      x = _mm256_sub_epi8(_mm256_add_epi8(x, x), set);
    }
    _mm256_storeu_si256((void *)(top + i), x);
  }
  return i;
}
#else
#define write_bits_wide(...) 0
#define read_bits_wide(...) 0
#endif

/* A tile of `n` values, `start` values into a block of `count`. */
typedef struct { size_t count, start, n, planes; int wide; } Tile;

static void write_bits(const uint8_t *top, Tile t, uint8_t *singles) {
  size_t first = t.wide ? write_bits_wide(top, t.n, t.planes, singles + t.start / 8, t.count / 8) : 0;
  for (size_t bit = 0; bit < t.planes; bit++) {
    size_t at = bit * t.count + t.start, shift = at % 8, i = first;
    for (; i + 8 <= t.n; i += 8) {
      unsigned byte = (unsigned)((load(top + i, 8) >> bit & ONES) * DIAGONAL >> 56);
      singles[(at + i) / 8] |= (uint8_t)(byte >> shift);
      if (shift) singles[(at + i) / 8 + 1] |= (uint8_t)(byte << (8 - shift));
    }
    for (; i < t.n; i++) singles[(at + i) / 8] |= (uint8_t)((top[i] >> bit & 1) << (7 - (at + i) % 8));
  }
}

static void read_bits(uint8_t *top, Tile t, const uint8_t *singles) {
  size_t first = t.wide ? read_bits_wide(top, t.n, t.planes, singles + t.start / 8, t.count / 8) : 0;
  memset(top + first, 0, t.n - first);
  for (size_t bit = 0; bit < t.planes; bit++) {
    size_t at = bit * t.count + t.start, shift = at % 8, i = first;
    for (; i + 8 <= t.n; i += 8) {
      const uint8_t *from = singles + (at + i) / 8;
      uint8_t byte = shift ? (uint8_t)(from[0] << shift | from[1] >> (8 - shift)) : from[0];
      store(top + i, 8, load(top + i, 8) | (byte * DIAGONAL >> 7 & ONES) << bit);
    }
    for (; i < t.n; i++) top[i] |= (uint8_t)((singles[(at + i) / 8] >> (7 - (at + i) % 8) & 1) << bit);
  }
}

/* Runs a statement for each plane of words, with its `size` and the bytes `done` as constants. */
#define PLANE(bytes, statement) \
  if (whole & bytes) { const size_t size = bytes, done = whole & ~(2 * size - 1); statement; }
#define EACH_PLANE(statement) \
  PLANE(8, statement) PLANE(4, statement) PLANE(2, statement) PLANE(1, statement)

/* Narrow lanes are shifted as 32-bit numbers, of which a vector holds twice as many. */
#define SHIFTED(value, shift, bytes) \
  (width == 8 ? (value) shift 8 * (bytes) : (uint32_t)(value) shift 8 * (bytes))

INLINE void pack_tile(const uint8_t *restrict lanes, uint8_t *restrict out, uint8_t *restrict top,
                      Tile t, size_t width, size_t whole) {
  _Pragma("GCC ivdep") for (size_t i = 0; i < t.n; i++) {
    uint64_t lane = load(lanes + i * width, width);
    EACH_PLANE(store(out + done * t.count + (t.start + i) * size, size, SHIFTED(lane, >>, done)))
    if (whole < width) top[i] = (uint8_t)SHIFTED(lane, >>, whole);
  }
}

INLINE void add_tile(uint8_t *restrict lanes, const uint8_t *restrict raw, const uint8_t *restrict top,
                     Tile t, uint64_t flip, size_t width, size_t whole) {
  for (size_t i = 0; i < t.n; i++) {
    uint64_t value = whole < width ? SHIFTED((uint64_t)top[i], <<, whole) : 0;
    EACH_PLANE(value |= SHIFTED(load(raw + done * t.count + (t.start + i) * size, size), <<, done))
    uint64_t lane = load(lanes + i * width, width);
    uint32_t narrow = (uint32_t)lane + (((uint32_t)value ^ (uint32_t)flip) - (uint32_t)flip);
    store(lanes + i * width, width, width == 8 ? lane + ((value ^ flip) - flip) : narrow);
  }
}

/* Calls a tile's function with the lanes' width and their whole bytes as constants. A ring's lanes
 * are the narrowest that hold it, or for a ring that is no power of two, it and one more bit. */
#define SHAPE_OF(width, whole, function, ...) \
  case 16 * width + whole: function(__VA_ARGS__, width, whole); break;
#define BY_SHAPE(...)                                                                   \
  switch (16 * width + bits / 8) {                                                      \
    SHAPE_OF(1, 0, __VA_ARGS__) SHAPE_OF(1, 1, __VA_ARGS__) SHAPE_OF(2, 1, __VA_ARGS__) \
    SHAPE_OF(2, 2, __VA_ARGS__) SHAPE_OF(4, 2, __VA_ARGS__) SHAPE_OF(4, 3, __VA_ARGS__) \
    SHAPE_OF(4, 4, __VA_ARGS__) SHAPE_OF(8, 4, __VA_ARGS__) SHAPE_OF(8, 5, __VA_ARGS__) \
    SHAPE_OF(8, 6, __VA_ARGS__) SHAPE_OF(8, 7, __VA_ARGS__) SHAPE_OF(8, 8, __VA_ARGS__) \
  }

INLINE Tile tile_at(int level, size_t at, size_t count, size_t bits) {
  size_t start = at % PACKED_BLOCK, own = least(PACKED_BLOCK, count - (at - start));
  return (Tile){own, start, least(TILE, own - start), bits % 8, level >= VAES_256 && own % 8 == 0};
}

INLINE size_t pack_body(int level, const uint8_t *lanes, size_t count, size_t width, size_t bits,
                        uint8_t *out) {
  uint8_t top[TILE];
  for (size_t at = 0; at < count; at += TILE) {
    Tile t = tile_at(level, at, count, bits);
    uint8_t *block = out + (at - t.start) / 8 * bits, *singles = block + bits / 8 * t.count;
    if (!t.start) memset(singles, 0, (t.planes * t.count + 7) / 8);
    BY_SHAPE(pack_tile, lanes + at * width, block, top, t)
    if (t.planes) write_bits(top, t, singles);
  }
  return 0;
}

INLINE size_t add_packed_body(int level, uint8_t *lanes, size_t count, size_t width, size_t bits,
                              const uint8_t *raw, int sign) {
  uint8_t top[TILE] = {0};
  for (size_t at = 0; at < count; at += TILE) {
    Tile t = tile_at(level, at, count, bits);
    const uint8_t *block = raw + (at - t.start) / 8 * bits;
    if (t.planes) read_bits(top, t, block + bits / 8 * t.count);
    BY_SHAPE(add_tile, lanes + at * width, block, top, t, sign < 0 ? UINT64_MAX : 0)
  }
  return 0;
}

FOR_EACH_LEVEL(pack, (const uint8_t *lanes, size_t count, size_t width, size_t bits, uint8_t *out),
               (level, lanes, count, width, bits, out))
FOR_EACH_LEVEL(add_packed,
               (uint8_t *lanes, size_t count, size_t width, size_t bits, const uint8_t *raw, int sign),
               (level, lanes, count, width, bits, raw, sign))
